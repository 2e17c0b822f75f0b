"""Local LSSVMs, one for each fuzzy cluster, and the combination of their estimates."""

from collections.abc import Callable, Iterator
from typing import cast

import torch
from torch import Tensor, nn

from mts_torch.errors import InputError
from mts_torch.kernel.lssvm import LSSVM
from mts_torch.kernel.model import EXACT_ROWS
from mts_torch.kernel.padding import chosen_rows, take
from mts_torch.numerics.fuzzy_c_means import FuzzyCMeans
from mts_torch.numerics.module import FittedModule
from mts_torch.numerics.pls import partial_least_squares
from mts_torch.numerics.robust import OUTLIER_SIZE, lone_outliers, mad_std

FEWEST_ROWS = 3  # with each output, for a cluster to get a model
SCREENING_ROUNDS, FEWEST_TO_SCREEN = 3, 10
WILD_STDS = 10.0  # twice the limit of a later label, which gets a second chance and a training label does not
RETUNE_GROWTH = 0.5  # an expert tunes again after this share of the rows that it last tuned on
RETUNE_ROWS = (5, 500)  # but after no fewer and no more than these


class Experts(FittedModule):
    """Rows are (rows, columns) and targets (rows, outputs). Estimates are weighted by squared memberships.

    Args:
        device: Where to compute.
        make_model: Gives an unfitted expert.
        drifts: Whether the experts take the rows' times, leave out wild training labels, and tune again as rows
            accumulate.
    """

    due: Tensor  # how many more rows each expert learns before it tunes again

    def __init__(self, device: torch.device, make_model: Callable[[], LSSVM], drifts: bool) -> None:
        super().__init__(device)
        self.make_model, self.drifts = make_model, drifts
        self.models = nn.ModuleList()
        self.partition = FuzzyCMeans(1, device=device)
        self.register_fitted("due", dtype=torch.long)

    def __iter__(self) -> Iterator[LSSVM]:
        return cast(Iterator[LSSVM], iter(self.models))

    def fit(self, x: Tensor, y: Tensor, times: Tensor, clusters: int) -> None:
        """Fit one expert a cluster, as a batch, with fewer clusters if one would have too few rows."""
        template = self.make_model()
        for count in range(clusters, 0, -1):
            partition = FuzzyCMeans(count, recipe=template.recipe, seed=template.seed, device=self.device)
            try:
                self.partition = partition.fit(x)
            except InputError:  # fewer distinct rows than clusters
                continue
            members = self.partition(x).argmax(1) == torch.arange(count, device=self.device).unsqueeze(1)
            if (members.to(y.dtype) @ (~y.isnan()).to(y.dtype)).min() >= FEWEST_ROWS:
                break
        # Inducing points, which the longest tables need, take no batch.
        together = len(members) > 1 and min(int(members.sum(1).max()), template.capacity or len(x)) <= EXACT_ROWS
        self.models = nn.ModuleList()
        for rows in [chosen_rows(members)] if together else [own.nonzero()[:, 0] for own in members]:
            own_x, own_y, own_times = (take(table.expand(*rows.shape[:-1], -1, -1), rows) for table in (x, y, times))
            model = self.make_model().fit(own_x, own_y, times=own_times if self.drifts else None)
            models = model.unbind() if together else [model]
            self.models.extend(map(self._screened, models) if self.drifts else models)
        self.due = torch.tensor([_rows_until_retune(model) for model in self], device=self.device)
        self.recombine()

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        return self.combine(x, self.each(x, time))

    def combine(self, x: Tensor, estimates: Tensor) -> Tensor:
        """The ensemble's estimates for x from those of `each`."""
        if len(self.models) == 1:
            return estimates[..., 0]
        weights = self.partition(x).square().unsqueeze(1)
        return (estimates * weights).sum(-1) / weights.sum(-1)

    def each(self, x: Tensor, time: Tensor | None = None) -> Tensor:
        """Every expert's estimates, (rows, outputs, experts)."""
        return torch.stack([model(x, times=time if self.drifts else None) for model in self], -1)

    def owner(self, x: Tensor) -> tuple[int, LSSVM]:
        """The expert with the largest membership of one row, and its index."""
        index = int(self.partition(x).argmax()) if len(self.models) > 1 else 0
        return index, list(self)[index]

    def learn(self, x: Tensor, y: Tensor, time: Tensor, instead_of: tuple[LSSVM, Tensor] | None = None) -> None:
        """Give one row to its owner. `instead_of` is the expert and number of a row to forget."""
        index, owner = self.owner(x)
        holder, number = instead_of or (owner, None)
        owner.update(x, y, times=time if self.drifts else None, delete=number if holder is owner else None)
        if holder is not owner and len(holder.x) > FEWEST_ROWS:
            holder.update(delete=number)
        if self.drifts:
            self.due[index] -= 1
            if not self.due[index]:
                self.due[index] = _rows_until_retune(owner.retune())
        self.recombine()

    def recombine(self) -> None:
        """Memberships need no fitting."""

    def _screened(self, model: LSSVM) -> LSSVM:
        """The expert, fitted again without any wild labels. A large one hides smaller ones, so it may take rounds."""
        for _ in range(SCREENING_ROUNDS):
            x, y, times, errors = model.x, model.y, model.times, model.leave_one_out()
            least = mad_std(y - y.nanmedian(0).values, 0).maximum(OUTLIER_SIZE * mad_std(errors, 0))
            suspect = lone_outliers(errors, least) & ((~y.isnan()).sum(0) >= FEWEST_TO_SCREEN)
            if not suspect.any():
                break
            without = self.make_model().fit(x, y.masked_fill(suspect, torch.nan), times=times)
            # A label far from all other rows is hard to estimate, but not wrong.
            wild = suspect & ((y - without(x, times=times)).abs() > WILD_STDS * without.predict_std(x, times=times))
            if not wild.any():
                break
            is_same = torch.equal(wild, suspect)
            model = without if is_same else self.make_model().fit(x, y.masked_fill(wild, torch.nan), times=times)
        return model

    def get_extra_state(self) -> int:
        return len(self.models)

    def set_extra_state(self, count: int) -> None:
        self.models = nn.ModuleList(self.make_model().to(self.device) for _ in range(count))
        self.partition = FuzzyCMeans(max(count, 1), device=self.device)


class PLSExperts(Experts):
    """The published combination: fixed weights, by PLS from every expert's estimate of every held row."""

    weights: Tensor  # (outputs, experts)
    intercept: Tensor

    def __init__(self, device: torch.device, make_model: Callable[[], LSSVM], drifts: bool) -> None:
        super().__init__(device, make_model, drifts)
        self.register_fitted("weights", "intercept")

    def combine(self, x: Tensor, estimates: Tensor) -> Tensor:
        return (estimates * self.weights).sum(-1) + self.intercept

    def recombine(self) -> None:
        estimates = self.each(torch.cat([model.x for model in self])).transpose(0, 1)
        targets = torch.cat([model.y for model in self]).mT
        fits = [
            partial_least_squares(each[~y.isnan()], y[~y.isnan()], len(self.models))
            for each, y in zip(estimates, targets, strict=True)
        ]
        self.weights = torch.stack([fit.weights for fit in fits])
        self.intercept = torch.stack([fit.intercept for fit in fits])


def _rows_until_retune(model: LSSVM) -> int:
    return min(max(int(RETUNE_GROWTH * len(model.x)), RETUNE_ROWS[0]), RETUNE_ROWS[1])

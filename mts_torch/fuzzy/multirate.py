"""MultiRateFuzzy: a fuzzy model of channels that are sampled at different rates."""

from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from mts_torch.errors import InputError
from mts_torch.fuzzy import default_recipe, paper_recipe
from mts_torch.fuzzy.fit import Fit, Result
from mts_torch.fuzzy.model import FuzzyModel, copied
from mts_torch.fuzzy.network import CONSEQUENTS
from mts_torch.fuzzy.preparation import (
    Data,
    as_data,
    check_fits,
    given_fill,
    moved_up,
    ranges_of,
    sister_networks,
    widest,
)
from mts_torch.fuzzy.ragged import within
from mts_torch.fuzzy.recent import samples
from mts_torch.fuzzy.task import Settings, Task
from mts_torch.numerics.checks import (
    as_gappy_rows,
    as_targets,
    by_name,
    check_choice,
    check_count,
    check_positive,
    check_seed,
    column_names,
    optional,
)
from mts_torch.numerics.derivatives import not_differentiable
from mts_torch.numerics.jobs import job
from mts_torch.numerics.module import Device
from mts_torch.numerics.precision import precise
from mts_torch.numerics.scaling import Scaler
from mts_torch.training.ranks import ALONE, Ranks
from mts_torch.training.stages import Plan

RECIPES = {"default": default_recipe, "paper": paper_recipe}


class MultiRateFuzzy(FuzzyModel):
    """A fuzzy network learnt from a table in which slow channels are NaN between their samples.

    After Liu, Han & Yang (2023): the gaps are filled, a reference network is trained on the filled rows, and only its
    parameters pass to the final network, which is trained on measured rows. Rows are in time order, on one clock.
    Training looks at both sides of a gap; `predict` is causal. A batch of tables gives that many independent models,
    and results and attributes then have a first dimension for them.

    Args:
        rules: The number of rules; None chooses it from the data (20 in the paper's recipe).
        consequents: "linear" or "constant"; None is linear (constant in the paper's recipe).
        transfer: False trains on the complete rows alone.
        restarts: Starts trained side by side, of which the best goes on; None takes as many as are cheap, up to 4.
        recipe: "default" or "paper". The next six are the paper's alone, and None is its value.
        iterations: Steps of descent for each of the target, the reference and the transfer (1,000).
        learning_rate: Of the centres, widths and consequents (0.1).
        precision_rate: Of alpha and beta (0.1).
        candidates: Drawn to fill each gap (30).
        initial_alpha: Where the transfer starts the weight of the errors (0.95).
        initial_beta: Where it starts the weight of the pull (0.05).
        seed: Seeds every random choice.
        device: Where to compute.

    Attributes:
        network: The fitted `FuzzyNetwork`, from standardised inputs to standardised outputs, or a `NetworkBatch`.
        alpha: The precision of the final network's errors, in standardised units. A batch's are a tensor on the CPU.
        beta: The precision of its pull towards the reference; zero where none was used.
        names: The columns of x if it was a DataFrame; later ones are then read by name.
        history: The last fit's steps in standardised units, each a dict of stage, rmse, alpha and beta. Not saved.

    Example:
        >>> from mts_torch.simulate.mackey_glass import mackey_glass
        >>> data = mackey_glass(ratio=2)
        >>> MultiRateFuzzy(rules=6).fit(data.x, data.y).predict(data.x_test).shape
        torch.Size([500])
    """

    def __init__(
        self,
        rules: int | None = None,
        *,
        consequents: str | None = None,
        transfer: bool = True,
        restarts: int | None = None,
        recipe: str = "default",
        iterations: int | None = None,
        learning_rate: float | None = None,
        precision_rate: float | None = None,
        candidates: int | None = None,
        initial_alpha: float | None = None,
        initial_beta: float | None = None,
        seed: int = 0,
        device: Device = None,
    ) -> None:
        super().__init__(device)
        self.recipe = check_choice("recipe", recipe, RECIPES)
        counts = {"iterations": iterations, "candidates": candidates}
        reals = {"learning_rate": learning_rate, "precision_rate": precision_rate}
        reals |= {"initial_alpha": initial_alpha, "initial_beta": initial_beta}
        self.paper_options: dict[str, Any] = {name: optional(check_count, name, own) for name, own in counts.items()}
        self.paper_options |= {name: optional(check_positive, name, own) for name, own in reals.items()}
        if recipe != "paper" and (given := [name for name, own in self.paper_options.items() if own is not None]):
            raise InputError(f"{given[0]} belongs to the paper's recipe. Give recipe='paper' too, or leave it out.")
        self.rule_count = optional(check_count, "rules", rules)  # `rules` is the method
        self.consequents = None if consequents is None else check_choice("consequents", consequents, CONSEQUENTS)
        self.restarts = optional(check_count, "restarts", restarts)
        self.transfer, self.seed = bool(transfer), check_seed(seed)
        self.history: list[dict[str, Any]] = []

    @not_differentiable
    @job
    @torch.inference_mode(False)
    def fit(self, x: Any, y: Any, *, fill: tuple[Any, Any] | None = None, reference: Self | None = None) -> Self:
        """Learn y from x.

        Args:
            x: (rows, inputs) or (batch, rows, inputs), NaN where not sampled. Rows of NaN at either end are padding.
            y: Like x without its last dimension, or with one of outputs; NaN where not sampled.
            fill: Your own estimate of y on every row and its variance, each shaped like y, in place of ours.
            reference: A model of a sister unit, with the same inputs (by name, or else order) and units. It is used
                only if this unit's samples speak for it; the new model then has its rules and consequents.
                Otherwise the fit is the one without it. A batch takes one model for all its tables, or a batch.
        """
        from mts_torch.training.trainer import fit_quietly

        fit_quietly(self, x, y, fill=fill, reference=reference)
        return self

    def stages(
        self,
        x: Any,
        y: Any,
        *,
        fill: tuple[Any, Any] | None = None,
        reference: Self | None = None,
        ranks: Ranks = ALONE,
    ) -> Plan[None]:
        """The stages of `fit`. The model changes only after the last, or in a preview."""
        theirs = getattr(reference, "names", None)
        if theirs and len(theirs) == len(column_names(x) or ()):  # another count is refused later
            x = by_name(x, theirs)
        names, data = column_names(x), as_data(self, x, y)

        def adopt(result: Result) -> None:
            self._adopt(result, None if data.batched else 0, data.flat)
            self.names = names

        result, self.history = yield from self._prepare(data, fill, reference, ranks).stages(self._recipe.plan, adopt)
        adopt(result)

    @not_differentiable
    @precise
    @torch.inference_mode(False)
    def update(self, x: Any, y: Any) -> Self:
        """Learn from new slow samples, one at a time, with the fitted network as the reference.

        The paper's recipe takes one step of descent for each. The default transfers to the latest 200 of them, as
        far as their evidence supports; a wild sample counts only once two more bear it out. The scaling and the number
        of rules stay.

        Args:
            x: One row, (inputs,), or (rows, inputs) in time order. Gaps are filled from the earlier rows given.
            y: Its outputs; a row on which none was sampled serves only that fill.
        """
        network = self._fitted()
        if self.batch is not None:
            raise InputError("This MultiRateFuzzy was fitted to a batch. Update the models of unbind().")
        x = as_gappy_rows(self, x, self.ranges, self.names).detach()
        if x.ndim > 2:
            raise InputError(f"x has shape {tuple(x.shape)}. Give ({network.inputs},) or (rows, {network.inputs}).")
        x = x.reshape(-1, network.inputs)
        y = as_targets(self, y, len(x), network.layout.outputs)
        labelled = ~y.isnan().all(1)
        if not labelled.any():
            return self
        ranges, y_scaler = widest(self.ranges, ranges_of(x[None, labelled])[0]), copied(self.y_scaler, ...)
        # An output that never changed in the fit has no scale yet.
        y_scaler.std = y_scaler.std.where(y_scaler.std > 0, (y - y_scaler.mean).abs().nan_to_num().amax(0))
        bounds = self._bounds(ranges)
        z, variance = self.filler(self.x_scaler(x).clamp(*bounds).unsqueeze(0))
        new = samples(z[:, labelled], variance[:, labelled], y_scaler(y)[None, labelled])
        self.recent, fitted = self._recipe.follow(self.recent, self._networks(), new, self._settings())
        self.ranges, self.bounds, self.y_scaler = ranges, bounds, y_scaler
        self._adopt_networks(fitted, 0, network.outputs is None)
        return self

    def forward(self, x: Any) -> Tensor:
        """The same as `predict`."""
        return self.predict(x)

    @job
    def predict(self, x: Any) -> Tensor:
        """The output for each row, shaped like the training y. Gaps are filled from that row and earlier ones.

        A model takes (..., rows, inputs). A batch takes (batch, rows, inputs), or one table for all its models.
        """
        return self._of_rows(x, self.from_standardised)

    @not_differentiable
    @job
    def fill(self, x: Any, y: Any) -> tuple[Tensor, Tensor]:
        """x and y with their gaps filled from both sides and from the model. Measured values stay as they are.

        In a batch, so does the padding at a table's end.
        """
        network, data = self._fitted(), as_data(self, by_name(x, self.names), y)
        check_fits("The model", network.layout, self.batch, data)
        first, lengths = data.extent()
        lengths = first + lengths if data.batched else torch.full_like(first, data.x.shape[1])
        task = Task.of(self.x_scaler(data.x), self.y_scaler(data.y), lengths, self._settings())
        values = self._recipe.fill(task, self._networks(len(data.x)))
        values = values.where(within(lengths, data.x.shape[1]).unsqueeze(2), torch.nan)
        x = torch.where(data.x.isnan(), self.x_scaler.inverse(values[..., : network.inputs]), data.x)
        y = torch.where(data.y.isnan(), self.y_scaler.inverse(values[..., network.inputs :]), data.y)
        return x if data.batched else x[0], y.reshape(data.y_shape)

    def unbind(self) -> list[Self]:
        """The models of a batch, each as if it had been fitted alone."""
        flat = self._fitted().outputs is None
        if self.batch is None:
            raise InputError("This MultiRateFuzzy was not fitted to a batch. Give fit an x of (batch, rows, inputs).")
        whole = Result(self._networks(), self.x_scaler, self.y_scaler, self.filler, self.ranges, self.shares)
        device: Device = "auto" if self.automatic else self.device
        models = [type(self)(**self.config(), device=device).to(self.dtype) for _ in range(self.batch)]
        for table, model in enumerate(models):
            model._adopt(whole, table, flat)
        return models

    def config(self) -> dict[str, Any]:
        shared = {name: getattr(self, name) for name in ("consequents", "transfer", "restarts", "recipe", "seed")}
        return {"rules": self.rule_count, **shared, **self.paper_options}

    @property
    def _recipe(self) -> Any:
        return RECIPES[self.recipe]

    def _settings(self) -> Settings:
        linear = (self.consequents or self._recipe.CONSEQUENTS) == "linear"
        paper = paper_recipe.published() | {name: own for name, own in self.paper_options.items() if own is not None}
        return Settings(self.rule_count, linear, self.restarts, self.transfer, self.seed, **paper)

    def _prepare(self, data: Data, fill: Any, reference: Self | None, ranks: Ranks) -> Fit:
        first, lengths = data.extent()
        x, y = moved_up(data.x, first, lengths), moved_up(data.y, first, lengths)
        x_scaler, y_scaler = Scaler(self.device).fit(x), Scaler(self.device).fit(y)
        sister = sister_ranges = None
        if reference is not None:
            if not isinstance(reference, MultiRateFuzzy) or reference.network is None:
                raise InputError("The reference must be a fitted MultiRateFuzzy. Fit it on the sister unit first.")
            if not self.transfer:
                raise InputError("A reference cannot be used with transfer=False. Leave out one of the two.")
            check_fits("The reference", reference.network.layout, reference.batch, data)
            scalers = [(x_scaler, reference.x_scaler), (y_scaler, reference.y_scaler)]
            sister = sister_networks(reference._networks(len(x), self.device), scalers)
            sister_ranges = reference.ranges.to(self.device)
        fill = None if fill is None else given_fill(self, fill, data, y_scaler)
        task = replace(
            Task.of(x_scaler(x), y_scaler(y), lengths, self._settings()), fill=fill, sister=sister, ranks=ranks
        )
        if not self.transfer:
            task.check_slow_rows("No row has every input and the output sampled together", "Leave `transfer` on")
        return Fit(task, x_scaler, y_scaler, ranges_of(x), sister_ranges)

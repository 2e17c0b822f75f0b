"""MultiRateFuzzy: a fuzzy model of channels that are sampled at different rates."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Self

import torch
from torch import Tensor

from mts_torch.errors import InputError
from mts_torch.fuzzy import default_recipe, paper_recipe
from mts_torch.fuzzy.fill import Filler
from mts_torch.fuzzy.least_squares import Layout, mean_strengths
from mts_torch.fuzzy.network import CONSEQUENTS, FuzzyNetwork
from mts_torch.fuzzy.rules import RuleBase, describe
from mts_torch.fuzzy.stages import Fitted, Task
from mts_torch.fuzzy.starts import change_units
from mts_torch.numerics.checks import (
    as_table,
    as_targets,
    by_name,
    check_choice,
    check_count,
    check_sampled,
    check_seed,
    column_names,
    optional,
)
from mts_torch.numerics.jobs import job
from mts_torch.numerics.module import Device, FittedModule
from mts_torch.numerics.scaling import Scaler
from mts_torch.training.ranks import ALONE, Ranks
from mts_torch.training.stages import Plan, previewed

RECIPES = {"default": default_recipe, "paper": paper_recipe}
MARGIN = 0.5  # inputs count up to this share of their training range beyond it, so that slopes cannot run away
SHARE_ROWS = 20_000


class MultiRateFuzzy(FittedModule):
    """A fuzzy network learnt from a table in which slow channels are NaN between their samples.

    After Liu, Han & Yang (2023): the gaps are filled, a reference network is trained on the filled rows, and only its
    parameters pass to the final network, which is trained on measured rows. Rows are in time order, on one clock.
    Training looks at both sides of a gap; `predict` is causal.

    Args:
        rules: The number of rules; None chooses it from the data (20 in the paper's recipe).
        consequents: "linear" or "constant"; None is linear (constant in the paper's recipe).
        transfer: False trains on the complete rows alone.
        restarts: Starts trained side by side, of which the best goes on; None takes as many as are cheap, up to 4.
        recipe: "default" or "paper".
        seed: Seeds every random choice.
        device: Where to compute.

    Attributes:
        network: The fitted `FuzzyNetwork`, from standardised inputs to standardised outputs.
        alpha: The precision of the final network's errors, in standardised units.
        beta: The precision of its pull towards the reference; zero where none was used.
        names: The columns of x if it was a DataFrame; later ones are then read by name.
        history: The last fit's steps in standardised units, each a dict of stage, rmse, alpha and beta. Not saved.

    Example:
        >>> from mts_torch.simulate.mackey_glass import mackey_glass
        >>> data = mackey_glass(ratio=2)
        >>> MultiRateFuzzy(rules=6).fit(data.x, data.y).predict(data.x_test).shape
        torch.Size([500])
    """

    ranges: Tensor  # (2, inputs): the lowest and highest training values
    bounds: Tensor  # the same with their margin, standardised
    shares: Tensor

    def __init__(
        self,
        rules: int | None = None,
        *,
        consequents: str | None = None,
        transfer: bool = True,
        restarts: int | None = None,
        recipe: str = "default",
        seed: int = 0,
        device: Device = None,
    ) -> None:
        super().__init__(device)
        self.rule_count = optional(check_count, "rules", rules)  # `rules` is the method
        self.consequents = None if consequents is None else check_choice("consequents", consequents, CONSEQUENTS)
        self.restarts = optional(check_count, "restarts", restarts)
        self.transfer, self.seed = bool(transfer), check_seed(seed)
        self.recipe = check_choice("recipe", recipe, RECIPES)
        self.names: list[str] | None = None
        self.x_scaler, self.y_scaler = Scaler(self.device), Scaler(self.device)
        self.filler = Filler(causal=True, device=self.device)
        self.register_fitted("ranges", "bounds", "shares")
        self.network: FuzzyNetwork | None = None
        self.alpha = self.beta = 0.0
        self.history: list[dict[str, Any]] = []

    @job
    @torch.inference_mode(False)
    def fit(self, x: Any, y: Any, *, fill: tuple[Any, Any] | None = None, reference: Self | None = None) -> Self:
        """Learn y from x.

        Args:
            x: (rows, inputs), NaN where not sampled.
            y: (rows,) or (rows, outputs), NaN where not sampled.
            fill: Your own estimate of y on every row and its variance, each shaped like y, in place of ours.
            reference: A model of a sister unit, with the same inputs (by name, or else order) and units. It is used
                only if this unit's samples speak for it; the new model then has its rules and consequents.
                Otherwise the fit is the one without it.
        """
        from mts_torch.fuzzy.lightning_module import FuzzyTraining
        from mts_torch.training.trainer import run_quietly
        from mts_torch.training.whole_table import WholeTable

        table = WholeTable(x, y, fill=fill, reference=reference)
        run_quietly(FuzzyTraining(self), table, device=self.device)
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
        names = column_names(x)
        x, y, columns = self._tables(x, y)
        x_scaler, y_scaler = Scaler(self.device).fit(x), Scaler(self.device).fit(columns)
        ranges = _ranges(x)
        sister = None if reference is None else self._sister(reference, x_scaler, y_scaler)
        if fill is not None:
            values, variance = self._given_fill(fill, y)
            spread = Scaler(self.device).fit(values.reshape_as(columns)).std
            y_scaler.std = torch.where(y_scaler.std > 0, y_scaler.std, spread)  # one sample has no spread of its own
            fill = y_scaler(values.reshape_as(columns)), variance.reshape_as(columns) / _unit(y_scaler).square()
        recipe = RECIPES[self.recipe]
        linear = (self.consequents or recipe.CONSEQUENTS) == "linear"
        options = self.rule_count, linear, self.restarts, self.transfer, self.seed, ranks
        task = Task(x_scaler(x), y_scaler(columns), fill, sister, *options)
        if not self.transfer and (task.y[task.slow].isnan().all(0)).any():
            raise InputError("No row has every input and the output sampled together. Leave `transfer` on.")

        @cache
        def causal_fill() -> tuple[Filler, Tensor]:
            filler = Filler(causal=True, device=self.device)
            return filler, filler.fit_transform(task.x, ranks=ranks)[0][:: -(-len(x) // SHARE_ROWS)].clone()

        def adopt(fitted: Fitted) -> None:
            both = ranges
            if reference is not None and fitted.source == "sister":
                both = torch.cat([ranges, reference.ranges.to(ranges)])
            self.filler, rows = causal_fill()
            self.x_scaler, self.y_scaler, self.names = x_scaler, y_scaler, names
            self.ranges = torch.stack([both.amin(0), both.amax(0)])
            self._adopt(fitted, y.ndim < 2, rows)

        plan, history = previewed(recipe.plan(task), lambda stage: adopt(stage.best())), []
        try:
            while True:
                stage = next(plan)
                yield stage
                history += [{"stage": stage.name, **step} for step in stage.history]
        except StopIteration as end:
            adopt(end.value)
        self.history = history

    def forward(self, x: Any) -> Tensor:
        """The same as `predict`."""
        return self.predict(x)

    @job
    def predict(self, x: Any) -> Tensor:
        """The output for each row, shaped like the training y. Gaps are filled from that row and earlier ones."""
        return self.y_scaler.inverse(self._fitted().in_chunks(self.standardise(x)))

    def basis(self, x: Any) -> Tensor:
        """The regressors that the output is linear in, (rows, rules * terms): firing strengths times [1, x].

        `y_scaler.inverse(basis(x) @ network.weights.flatten(0, 1))` is the prediction.
        """
        return self._fitted().basis(self.standardise(x))

    def standardise(self, x: Any) -> Tensor:
        """What the network sees: x scaled, filled from the past, and bounded a little beyond the training range."""
        inputs, x = self._fitted().inputs, self.as_tensor(by_name(x, self.names))
        if x.ndim != 2 or x.shape[1] != inputs:
            raise InputError(f"x has shape {tuple(x.shape)}, but the model was fitted on (rows, {inputs}).")
        z = self.x_scaler(x).clamp(self.bounds[0], self.bounds[1])
        return self.filler(z)[0] if z.isnan().any() else z

    @job
    def fill(self, x: Any, y: Any) -> tuple[Tensor, Tensor]:
        """x and y with their gaps filled from both sides and from the model; measured values stay as they are."""
        network = self._fitted()
        x, y, columns = self._tables(by_name(x, self.names), y)
        self._check_shape("The model", network.layout, x.shape[1], columns.shape[1])
        values = RECIPES[self.recipe].fill(self.x_scaler(x), self.y_scaler(columns), network, 1 / self.alpha, self.seed)
        filled_x = self.x_scaler.inverse(values[:, : x.shape[1]])
        filled_y = self.y_scaler.inverse(values[:, x.shape[1] :]).reshape_as(y)
        return torch.where(x.isnan(), filled_x, x), torch.where(y.isnan(), filled_y, y)

    def rules(self, inputs: Sequence[str] | None = None, outputs: Sequence[str] | None = None) -> RuleBase:
        """The rules as IF-THEN text in the data's units, with their numbers in `.rules`; names are optional."""
        network, x, y = self._fitted(), self.x_scaler, self.y_scaler
        vector = change_units(network.layout, network.vector().double(), (x.mean, _unit(x)), (y.mean, y.std))
        data = {"shares": self.shares, "mean": x.mean, "std": x.std, "ranges": self.ranges}
        inputs = self.names if inputs is None else inputs
        return describe(network.layout, vector.detach(), **data, inputs=inputs, outputs=outputs)

    def config(self) -> dict[str, Any]:
        return {**super().config(), "rules": self.rule_count}

    def get_extra_state(self) -> Any:
        shape = self.network and self.network.config()
        return {"network": shape, "alpha": self.alpha, "beta": self.beta, "names": self.names}

    def set_extra_state(self, state: Any) -> None:
        self.alpha, self.beta, self.names, shape = state["alpha"], state["beta"], state["names"], state["network"]
        self.network = shape and FuzzyNetwork(**shape, device=self.device).double().requires_grad_(False)

    def _tables(self, x: Any, y: Any) -> tuple[Tensor, Tensor, Tensor]:
        """x, y in the shape given, and y as (rows, outputs)."""
        x, y = as_table(self, x), self.as_tensor(y).detach()
        columns = as_targets(self, y, len(x))
        if x[0].isnan().any():  # spares a long table without gaps the search
            check_sampled(x, "x")
        check_sampled(columns, "y")
        return x, y, columns

    def _given_fill(self, fill: Any, y: Tensor) -> tuple[Tensor, Tensor]:
        if not isinstance(fill, tuple | list) or len(fill) != 2:
            raise InputError("Give the fill as a pair, (values, variance), each shaped like y.")
        values, variance = (self.as_tensor(part).detach() for part in fill)
        if values.shape != y.shape or variance.shape != y.shape:
            shapes = f"{tuple(values.shape)} and {tuple(variance.shape)}"
            raise InputError(f"The fill's parts have shapes {shapes}. Shape both like y, {tuple(y.shape)}.")
        if not (values.isfinite() & variance.isfinite() & (variance >= 0)).all():
            raise InputError("The fill has gaps, or a negative variance. Give finite numbers for every row.")
        return values, variance

    def _adopt(self, fitted: Fitted, flat: bool, rows: Tensor) -> None:
        self.network = network = FuzzyNetwork.from_vector(fitted.layout, fitted.vector, flat=flat).requires_grad_(False)
        self.alpha, self.beta = fitted.alpha, fitted.beta if fitted.source in ("transfer", "sister") else 0.0
        margin = MARGIN * (self.ranges[1] - self.ranges[0])
        self.bounds = self.x_scaler(torch.stack([self.ranges[0] - margin, self.ranges[1] + margin]))
        self.shares = mean_strengths(network.layout, fitted.vector, rows)

    def _sister(self, reference: "MultiRateFuzzy", x_scaler: Scaler, y_scaler: Scaler) -> tuple[Layout, Tensor]:
        """The reference's network in this fit's standardised units. It lends its scale to columns that have none."""
        if not isinstance(reference, MultiRateFuzzy) or reference.network is None:
            raise InputError("The reference must be a fitted MultiRateFuzzy. Fit it on the sister unit first.")
        if not self.transfer:
            raise InputError("A reference cannot be used with transfer=False. Leave out one of the two.")
        layout = reference.network.layout
        self._check_shape("The reference", layout, len(x_scaler.mean), len(y_scaler.mean))
        maps = []
        for ours, theirs in ((x_scaler, reference.x_scaler), (y_scaler, reference.y_scaler)):
            ours.std = torch.where(ours.std > 0, ours.std, theirs.std.to(self.device))
            maps.append((ours(theirs.mean.to(self.device)), theirs.std.to(self.device) / _unit(ours)))
        vector = reference.network.vector().detach().to(self.device, torch.float64)
        # What never changed in the sister unit has no say in its rules.
        _, log_widths, weights = layout.split(vector)
        unseen = maps[0][1] == 0
        log_widths[:, unseen], weights[:, 1:][:, unseen[: layout.terms - 1]] = 5.0, 0.0
        return layout, change_units(layout, vector, (maps[0][0], maps[0][1].masked_fill(unseen, 1)), maps[1])

    def _fitted(self) -> FuzzyNetwork:
        if self.network is None:
            raise InputError("This MultiRateFuzzy is not fitted. Call fit(x, y) first.")
        return self.network

    @staticmethod
    def _check_shape(what: str, layout: Layout, inputs: int, outputs: int) -> None:
        if (layout.inputs, layout.outputs) != (inputs, outputs):
            raise InputError(
                f"{what} has {layout.inputs} inputs and {layout.outputs} outputs, but the data have {inputs} and "
                f"{outputs}. Give the same inputs and outputs, in the same order."
            )


def _ranges(x: Tensor) -> Tensor:
    """Each column's lowest and highest value. Only the columns with gaps are copied."""
    ranges = torch.stack([x.amin(0), x.amax(0)])
    gappy = ranges[0].isnan()
    ranges[:, gappy] = torch.stack(
        [x[:, gappy].nan_to_num(torch.inf).amin(0), x[:, gappy].nan_to_num(-torch.inf).amax(0)]
    )
    return ranges


def _unit(scaler: Scaler) -> Tensor:
    return torch.where(scaler.std > 0, scaler.std, 1)

"""The least-squares support vector machine (Suykens & Vandewalle 1999)."""

from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from mts_torch.errors import InputError
from mts_torch.kernel.covariance import LSSVMKernel, by_chunks
from mts_torch.kernel.exact import ExactSolver
from mts_torch.kernel.inputs import as_times, as_trainings, check_tunable, in_callers_mode
from mts_torch.kernel.learning import learn_kernel, plain_kernel
from mts_torch.kernel.model import EXACT_ROWS, KernelModel
from mts_torch.kernel.objective import LEAST_NOISE
from mts_torch.kernel.padding import chosen_rows, take
from mts_torch.kernel.preparation import as_points, fit_scalers
from mts_torch.kernel.tails import allow_for_tails
from mts_torch.numerics.checks import (
    as_rows,
    check_choice,
    check_count,
    check_positive,
    check_seed,
    column_names,
    optional,
)
from mts_torch.numerics.derivatives import check_no_derivative, needs_derivative
from mts_torch.numerics.jobs import job
from mts_torch.numerics.module import Device
from mts_torch.numerics.precision import precise
from mts_torch.training.ranks import ALONE, Ranks
from mts_torch.training.stages import Plan, run_directly

RECIPES = ("default", "paper")


class LSSVM(KernelModel):
    """Kernel regression, s(x) = sum_i alpha_i k(x, x_i) + b, that tunes itself and learns row by row.

    The default kernel has an RBF and a Matern 3/2 term, each with a length scale per column, learned with gamma by
    L-BFGS on the marginal likelihood; the Matern term stays only if the rows need it. Outputs share the kernel. Given
    `times`, the fit also drifts: old rows keep the shape while recent ones correct it. Rows are numbered from 0 in the
    order given to `fit` and then `update`.

    Fitted to a batch of tables it is that many independent models, and its tensors and answers lead with the batch.

    Args:
        capacity: The most rows held; the oldest leave first. With `times` it is 6,000 unless given.
        inducing: Approximate with at most this many inducing points. Automatic above 6,000 rows.
        width: Use one RBF term of this width, in standard deviations of the columns.
        gamma: Use one RBF term with this weight on the squared errors.
        recipe: "paper" has one RBF term, and takes what is not given of width and gamma from a leave-one-out grid.
        seed: Of the rows that tune the kernel and serve as inducing points.
        device: Where to compute.

    Attributes:
        x, y, times, numbers: The rows held, oldest first; y is (rows, outputs), and times is (rows, 1) or (rows, 0).
            The shorter tables of a batch are padded with NaN, and their numbers with -1.
        names: The columns of x if it was a DataFrame; later ones are then read by name.
        converged: Whether tuning settled within its steps, for every table.

    Example:
        >>> x = torch.linspace(0, 6, 50).unsqueeze(1)
        >>> model = LSSVM().fit(x, x[:, 0].sin()).update([[7.0]], [0.657], delete=0)
        >>> model.predict([[1.0], [7.0]]).round(decimals=2).tolist()
        [0.84, 0.66]
    """

    def __init__(
        self,
        *,
        capacity: int | None = None,
        inducing: int | None = None,
        width: float | None = None,
        gamma: float | None = None,
        recipe: str = "default",
        seed: int = 0,
        device: Device = None,
    ) -> None:
        capacity, inducing = optional(check_count, "capacity", capacity), optional(check_count, "inducing", inducing)
        super().__init__(capacity, inducing, check_seed(seed), device)
        self.width, self.gamma = optional(check_positive, "width", width), optional(check_positive, "gamma", gamma)
        if gamma and gamma > 1 / LEAST_NOISE:
            raise InputError(f"gamma is {gamma:g}, more than float64 can solve for. Give at most {1 / LEAST_NOISE:g}.")
        self.recipe = check_choice("recipe", recipe, RECIPES)

    @job
    def fit(self, x: Any, y: Any, *, times: Any = None) -> Self:
        """Tune the kernel and solve. Rows with a missing input, or with no target, are left out.

        Where the rows need a gradient, later answers carry it through the scaling and the solve, with the tuned kernel
        held fixed.

        Args:
            x: (rows, columns), or (batch, rows, columns) with rows of NaN to pad the shorter tables.
            y: (..., rows) or (..., rows, outputs); NaN where not sampled.
            times: (..., rows), numbers in any unit or datetimes, in any order.
        """
        x, y, times = (in_callers_mode(values) for values in (x, y, times))
        with torch.inference_mode(False):
            if self._plain:
                run_directly(self.stages(x, y, times=times))  # no gradient loop, so no need to import Lightning
                return self
            check_tunable(x, y, times)
            from mts_torch.training.trainer import fit_quietly

            fit_quietly(self, x, y, times=times)
        return self

    def stages(self, x: Any, y: Any, *, times: Any = None, ranks: Ranks = ALONE) -> Plan[None]:
        """The stages of `fit`. The model changes only after the last, or in a preview."""
        names = column_names(x)
        x, y, flat, usable = as_trainings(self, x, y)
        if times is not None and self.inducing:
            raise InputError("Inducing points cannot follow drift. Leave out times, or give capacity instead.")
        times = x[..., :0] if times is None else as_times(self, times, x)
        numbers = chosen_rows(usable, self._limit(times), times[..., 0].detach() if times.shape[-1] else None)
        attributes = {"numbers": numbers, "rows_given": x.shape[-2], "flat": flat, "names": names}
        usual = y.where(usable.unsqueeze(-1), torch.nan).nanmean(-2, keepdim=x.ndim > 2)
        yield from self._tune(take(x, numbers), take(y, numbers), take(times, numbers), usual, ranks, attributes)

    @precise
    def retune(self) -> Self:
        """Scale, tune and solve afresh on the rows held, as `fit` would, but without importing Lightning."""
        as_rows(self, self.x, self.x)
        x, y, times, usual = map(in_callers_mode, (self.x, self.y, self.times, self.target_scaler.mean))
        with torch.inference_mode(False):
            run_directly(self._tune(x, y, times, usual, ALONE, {}))
        return self

    @job
    def forward(self, x: Any, *, times: Any = None) -> Tensor:
        """Estimates for x, (..., columns), as (...) or (..., outputs), with first and second derivatives.

        A row with a missing input gives NaN. `times` defaults to the latest that is held. A batch of models takes
        (batch, ..., columns), or one table for all.
        """
        return self._answer(lambda points: self.target_scaler.inverse(self.solver(self.kernel, points)), x, times)

    predict = forward

    @job
    def predict_std(self, x: Any, *, times: Any = None) -> Tensor:
        """The standard deviation of a new target about `predict`, if the kernel were the process's own."""

        def std(points: Tensor) -> Tensor:
            variance = partial(self.solver.variance, self.kernel)
            return by_chunks(variance, points, self.solver.centres.shape[-2], 256).sqrt() * self.target_scaler.std

        return self._answer(std, x, times)

    @precise
    def leave_one_out(self) -> Tensor:
        """Each held row's target less its estimate by a model without it, in closed form.

        Optimistic where neighbouring rows share their errors, as in a fast series.
        """
        as_rows(self, self.x, self.x)
        points = as_points(self.point_scaler, self.x, self.times)
        residuals = self.solver.leave_one_out(self.kernel, points, self.target_scaler(self.y))
        return self._shaped((residuals * self.target_scaler.std).masked_fill(self.y.isnan(), torch.nan), self.x)

    def unbind(self) -> list[Self]:
        """The models of a batch, as copies that each hold one table and can be updated."""
        if self.batch is None:
            raise InputError("This LSSVM was not fitted to a batch. Give fit an x of (batch, rows, columns) first.")
        self._check_no_gradient("unbind")
        with torch.inference_mode(False), torch.no_grad():
            return [self._table(index, rows) for index, rows in enumerate((self.numbers >= 0).sum(1).tolist())]

    @precise
    def update(
        self, x: Any = None, y: Any = None, *, times: Any = None, delete: Any = None, replace: Any = None
    ) -> Self:
        """Add, delete or replace rows in O(rows^2) each. The kernel and scaling stay; the result equals a refit's.

        Args:
            x: New rows, (rows, columns), or one as (columns,).
            y: Their targets.
            times: Their times, if `fit` had times.
            delete: Numbers of rows to forget.
            replace: For each new row, the number of a row to forget. The new row takes over that number; if it
                is itself left out for missing values, the old one is still forgotten.
        """
        if self.batch is not None:
            raise InputError("This LSSVM was fitted to a batch, and update takes none. Update the models of unbind().")
        for values in x, y, times:
            check_no_derivative("LSSVM.update", values)
        self._check_no_gradient("update")
        with torch.inference_mode(False), torch.no_grad():
            self._update(x, y, times, delete, replace)
        return self

    @property
    def _plain(self) -> bool:
        return bool(self.recipe == "paper" or self.width or self.gamma)

    def _check_no_gradient(self, method: str) -> None:
        if needs_derivative(self.solver.weights):
            raise InputError(f"LSSVM.{method} cannot carry the gradient that fit did. Call it under torch.no_grad().")

    def _tune(
        self, x: Tensor, y: Tensor, times: Tensor, usual: Tensor, ranks: Ranks, attributes: dict[str, Any]
    ) -> Plan[None]:
        """See `fit_scalers` for `usual`. `attributes` are set on the model together with the solution."""
        columns, batched, timed = torch.cat([x, times], -1), x.ndim > 2, bool(times.shape[-1])
        if self._approximates(x.shape[-2], timed) and (batched or needs_derivative(columns) or needs_derivative(y)):
            lack, remedy = ("take no batch", "Fit one table") if batched else ("carry no gradient", "Detach the rows")
            raise InputError(
                f"x has shape {tuple(x.shape)}, and inducing points {lack}. "
                f"{remedy}, or give at most {EXACT_ROWS:,} rows and leave out inducing."
            )
        point_scaler, target_scaler = fit_scalers(columns, y, x.shape[-1], usual)
        points, targets = point_scaler(columns).masked_fill_(columns.isnan(), 0), target_scaler(y)

        def adopt(kernel: LSSVMKernel, converged: bool = False) -> None:
            kernel = kernel if batched else kernel.of_tables(0)
            solver = self._solved(kernel.trimmed(), points, targets, ranks)
            if not (self._plain or timed) and isinstance(solver, ExactSolver):
                kernel, solver = allow_for_tails(kernel, solver, points, targets, self.seed)
            self.solver = solver
            self.scales, self.amplitudes, self.noise, self.drift, self.reserve = kernel.trimmed()
            self.point_scaler, self.target_scaler, self.converged = point_scaler, target_scaler, converged
            for name, value in {"x": x, "y": y, "times": times, **attributes}.items():
                setattr(self, name, value)

        tables, labels = (table.detach().reshape(-1, *table.shape[-2:]) for table in (points, targets))
        if self._plain:
            adopt(plain_kernel(tables, labels, x.shape[-1], self.width, self.gamma, self.seed), True)
        else:
            adopt(*(yield from learn_kernel(tables, labels, x.shape[-1], self.seed, adopt)))

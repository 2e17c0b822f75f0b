"""The fitted state of an LSSVM, and how it follows the rows that come and go."""

import math
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from mts_torch.errors import InputError
from mts_torch.kernel.covariance import LSSVMKernel
from mts_torch.kernel.exact import ExactSolver
from mts_torch.kernel.inducing import InducingSolver
from mts_torch.kernel.inputs import as_labelled, later_times, renumbered
from mts_torch.kernel.preparation import as_points
from mts_torch.kernel.solver import Solver
from mts_torch.numerics.batches import as_batch_rows
from mts_torch.numerics.checks import as_rows, by_name
from mts_torch.numerics.chunks import shrinking_chunks
from mts_torch.numerics.module import Device, FittedModule
from mts_torch.numerics.scaling import Scaler
from mts_torch.training.ranks import ALONE, Ranks

EXTRA_STATE = ("rows_given", "flat", "converged", "names")  # saved beside the tensors
EXACT_ROWS = 6000  # the factor then takes 300 MB
INDUCING_WORK = 2.5e10  # rows times squared inducing points


class KernelModel(FittedModule):
    """The rows held, their scalers, the kernel and its solved system, for one table or a batch. `LSSVM` tunes them."""

    x: Tensor
    y: Tensor
    times: Tensor
    numbers: Tensor
    scales: Tensor
    amplitudes: Tensor
    drift: Tensor
    reserve: Tensor
    noise: Tensor
    solver: Solver

    def __init__(self, capacity: int | None, inducing: int | None, seed: int, device: Device) -> None:
        super().__init__(device)
        self.capacity, self.inducing, self.seed = capacity, inducing, seed
        self.names: list[str] | None = None
        self.register_fitted("x", "y", "times", *LSSVMKernel._fields)
        self.register_fitted("numbers", dtype=torch.long)
        self.point_scaler, self.target_scaler = Scaler(device), Scaler(device)
        self.solver = ExactSolver(self.device)
        self.rows_given, self.flat, self.converged = 0, True, False

    @property
    def kernel(self) -> LSSVMKernel:
        """The fitted kernel, on standardised columns."""
        return LSSVMKernel(self.scales, self.amplitudes, self.noise, self.drift, self.reserve)

    @property
    def batch(self) -> int | None:
        """How many tables it was fitted to, if they came as a batch."""
        return len(self.x) if self.x.ndim > 2 else None

    def get_extra_state(self) -> dict[str, Any]:
        return {**{name: getattr(self, name) for name in EXTRA_STATE}, "exact": isinstance(self.solver, ExactSolver)}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.rows_given, self.flat, self.converged, self.names = (state[name] for name in EXTRA_STATE)
        self._apply(Tensor.detach)  # or the loaded values would keep the history of the last fit's
        self.solver = ExactSolver(self.device) if state["exact"] else InducingSolver(self.device)

    def _table(self, index: int, rows: int) -> Self:
        assert isinstance(self.solver, ExactSolver)
        model = type(self)(**self.config(), device=self.device).to(self.dtype)
        model.automatic, model.solver = self.automatic, self.solver.table(index, rows)
        for name in EXTRA_STATE:
            setattr(model, name, getattr(self, name))
        for name in "x", "y", "times", "numbers":
            setattr(model, name, getattr(self, name)[index, :rows].clone())
        kernel = self.kernel.of_tables(index).trimmed()
        model.scales, model.amplitudes, model.noise, model.drift, model.reserve = map(torch.clone, kernel)
        for own, shared in (model.point_scaler, self.point_scaler), (model.target_scaler, self.target_scaler):
            own.mean, own.std = shared.mean[index, 0].clone(), shared.std[index, 0].clone()
        return model

    def _update(self, x: Any, y: Any, times: Any, delete: Any, replace: Any) -> None:
        if x is None and y is None:
            x, y, times = self.x[:0], self.y[:0], self.times[:0] if self.times.shape[1:] == (1,) else None
        x, y = as_labelled(self, by_name(x, self.names), y, self.x, self.y.shape[-1])
        times = later_times(self, times, x, timed=bool(self.times.shape[1]))
        numbers, kept = renumbered(self, self.numbers, self.rows_given, len(x), delete, replace)
        usable = ~(x.isnan().any(1) | y.isnan().all(1))
        if not usable.all():
            x, y, times, numbers = x[usable], y[usable], times[usable], numbers[usable]
        self._change(x, y, times, numbers, kept)
        self.rows_given += len(x) if replace is None else 0

    def _change(self, x: Tensor, y: Tensor, times: Tensor, numbers: Tensor, kept: Tensor) -> None:
        held = len(self.x)
        x, y, times = torch.cat([self.x, x]), torch.cat([self.y, y]), torch.cat([self.times, times])
        kept = torch.cat([kept, kept.new_ones(len(numbers))])
        staying = kept.nonzero().flatten()
        if not len(staying):
            raise InputError("That would leave the LSSVM with no rows. Keep at least one, or fit it anew.")
        if len(staying) > self._limit(times):
            oldest = times[staying, 0].argsort(stable=True) if times.shape[1] else slice(None)
            staying = kept.index_fill_(0, staying[oldest][: -self._limit(times)], False).nonzero().flatten()
        if self.solver.weights.requires_grad:  # half a graph would give wrong gradients
            self._apply(Tensor.detach)
        points, targets = as_points(self.point_scaler, x, times), self.target_scaler(y)
        if not (kept[held:].all() and self.solver.update(self.kernel, points, targets, kept[:held])):
            self.solver = self._solved(self.kernel, points[staying], targets[staying])
        table = x, y, times, torch.cat([self.numbers, numbers])
        self.x, self.y, self.times, self.numbers = (column.index_select(0, staying) for column in table)

    def _solved(self, kernel: LSSVMKernel, points: Tensor, targets: Tensor, ranks: Ranks = ALONE) -> Solver:
        solver: Solver = ExactSolver(self.device)
        if self._approximates(points.shape[-2], bool(kernel.drift.shape[-1])):
            count = self.inducing or max(1000, int(math.sqrt(INDUCING_WORK / len(points))))
            solver = InducingSolver(self.device, count, self.seed)
        shrinking_chunks(lambda: solver.fit(kernel, points, targets, ranks))  # `update` as a whole cannot be repeated
        return solver

    def _approximates(self, rows: int, timed: bool) -> bool:
        return bool(self.inducing) or (rows > EXACT_ROWS and not timed)

    def _limit(self, times: Tensor) -> int:
        return self.capacity or (EXACT_ROWS if times.shape[-1] else 2**62)

    def _answer(self, function: Callable[[Tensor], Tensor], x: Any, times: Any) -> Tensor:
        """`function`, from points to (..., rows, outputs), of the rows that a user gave."""
        batch, timed = self.batch, bool(self.times.shape[-1])
        x = as_batch_rows(self, x, self.x, batch, self.names) if batch else as_rows(self, x, self.x, self.names)
        rows = x.reshape(*self.x.shape[:-2], -1, x.shape[-1])
        if timed and times is None:
            times = self.times.nan_to_num(-torch.inf).amax(-2, keepdim=True).expand(*rows.shape[:-1], 1)
        else:
            times = later_times(self, times, rows, timed)
        points = as_points(self.point_scaler, rows, times)
        if not self.solver.weights.requires_grad:
            return self._shaped(function(points), x)
        missing = points.isnan().any(-1, keepdim=True)  # would spread through the gradient to the training rows
        return self._shaped(function(points.masked_fill(missing, 0)).masked_fill(missing, torch.nan), x)

    def _shaped(self, values: Tensor, x: Tensor) -> Tensor:
        return values.reshape(x.shape[:-1] if self.flat else (*x.shape[:-1], self.y.shape[-1]))

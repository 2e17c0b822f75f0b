"""An LSSVM's linear system, solved exactly and kept solved as rows come and go."""

import math

import torch
from torch import Tensor
from torch.linalg import solve_triangular
from torch.nn.functional import pad

from mts_torch.kernel.covariance import Kernel, chunks
from mts_torch.kernel.solver import BIAS_PRECISION, WILD_TARGET, Solver, grouped, ungrouped
from mts_torch.training.ranks import ALONE, Ranks

LEFT_OUT_ROWS = 512  # solved for at a time


class ExactSolver(Solver):
    """Holds H = K + I/gamma = L L' for each group of outputs, with spare slots that are identity rows.

    A new row takes a spare slot: one more row of L, written in place. A deleted row keeps its slot and gains a free
    offset of its own, which absorbs its target just as the bias b absorbs the mean. With B = L^-1 [1, e_deleted...]
    and z = L^-1 y, the offsets are c = (B'B)^-1 B'z and alpha = L^-T (z - B c). So either change is one triangular
    solve, where rotating a row out of L takes several passes over it. When the spare slots run out, `update` declines
    and the caller refits, which also keeps rounding from building up.
    """

    factor: Tensor  # L, (groups, slots, slots)
    whitened: Tensor  # [z, B]', (groups, outputs a group + 1 + deleted, slots)
    normal: Tensor  # the factor of B'B
    seen: Tensor  # whether each used slot had a target, (groups, used)
    slots: Tensor  # of the rows that are held, (rows,)

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self.register_fitted("factor", "whitened", "normal", "seen")
        self.register_fitted("slots", dtype=torch.long)

    def fit(self, kernel: Kernel, points: Tensor, targets: Tensor, ranks: Ranks = ALONE) -> None:
        rows = len(points)
        size = rows + _spare_slots(rows)
        values, seen = grouped(targets)
        gram = points.new_zeros(len(seen), size, size)
        for span in chunks(points, rows):
            gram[:, span, : span.stop] = kernel(points[span], points[: span.stop])
        if len(seen) > 1:
            gram[:, :rows, :rows].mul_(seen.unsqueeze(1)).mul_(seen.unsqueeze(2))
        gram.diagonal(dim1=1, dim2=2).add_(pad(torch.where(seen > 0, kernel.noise, 1), (0, size - rows), value=1))
        # Only the lower triangle is read, and the factor overwrites it.
        torch.linalg.cholesky(gram.mT, upper=True, out=gram.mT)
        right = pad(torch.cat([values, seen.unsqueeze(-1)], -1), (0, 0, 0, size - rows))
        self.factor, self.whitened = gram, solve_triangular(gram, right, upper=False).mT.contiguous()
        self.centres, self.seen, self.slots = points, seen, torch.arange(rows, device=self.device)
        self._solve(values.shape[-1])

    def update(self, kernel: Kernel, points: Tensor, targets: Tensor, kept: Tensor) -> bool:
        factor, held = self.factor, len(kept)
        groups, size, _ = factor.shape
        used, added = len(self.centres), len(points) - held
        leaving = (~kept).nonzero().flatten()
        values, seen = grouped(targets[held:], groups)
        if (
            used + added > size
            or used - held + len(leaving) > _spare_slots(held)
            or len(seen) != groups
            or (targets[leaving].abs() > WILD_TARGET).any()
        ):
            return False
        new = slice(used, used + added)
        centres, all_seen = torch.cat([self.centres, points[held:]]), torch.cat([self.seen, seen], 1)
        border = kernel(points[held:], centres) * (all_seen.unsqueeze(1) * seen.unsqueeze(2))
        right = pad(border[..., :used], (0, size - used, 0, len(leaving)))
        right[:, added:].scatter_(2, self.slots[leaving].view(1, -1, 1).expand(groups, -1, 1), 1.0)
        rows, indicators = solve_triangular(factor, right.mT, upper=False).mT.split([added, len(leaving)], 1)
        noise = torch.where(seen > 0, kernel.noise, 1)
        corner, failed = torch.linalg.cholesky_ex(border[..., new] - rows @ rows.mT + noise.diag_embed())
        # A squared pivot is at least 1/gamma in exact arithmetic.
        if failed.any() or (2 * corner.diagonal(dim1=1, dim2=2).square() < noise).any():
            return False

        whitened = torch.cat([self.whitened, indicators], 1)
        given = pad(torch.cat([values, seen.unsqueeze(-1)], -1), (0, whitened.shape[1] - values.shape[-1] - 1))
        whitened[..., new] = solve_triangular(corner, given - rows @ whitened.mT, upper=False).mT
        factor[:, new] = rows
        factor[:, new, new] = corner
        self.centres, self.seen, self.whitened = centres, all_seen, whitened
        self.slots = torch.cat([self.slots.masked_select(kept), torch.arange(used, used + added, device=kept.device)])
        self._solve(values.shape[-1])
        return True

    def variance(self, kernel: Kernel, points: Tensor) -> Tensor:
        columns = kernel(points, self.centres) * self.seen.unsqueeze(1)
        columns = pad(columns, (0, self.factor.shape[-1] - len(self.centres)))
        solved = solve_triangular(self.factor, columns.mT, upper=False)
        unexplained = self._basis() @ solved
        unexplained[:, 0] -= 1
        doubt = solve_triangular(self.normal, unexplained, upper=False).square().sum(1)
        return ((kernel.diagonal() - solved.square().sum(1) + doubt).clamp_min(0) + kernel.noise).mT

    def leave_one_out(self, kernel: Kernel, points: Tensor, targets: Tensor) -> Tensor:
        rows = torch.arange(len(targets), device=self.device)
        residuals = torch.cat([self.left_out(part) for part in rows.split(LEFT_OUT_ROWS)])
        return torch.where(targets.isnan(), torch.nan, residuals)

    def left_out(self, rows: Tensor) -> Tensor:
        """Those held rows' leave-one-out residuals: alpha_i over the diagonal of H^-1, less the offsets' part."""
        slots = self.slots[rows]
        units = self.factor.new_zeros(len(self.factor), len(slots), self.factor.shape[-1])
        units.scatter_(2, slots.view(1, -1, 1).expand(len(units), -1, 1), 1.0)
        solved = solve_triangular(self.factor, units.mT, upper=False)
        projected = solve_triangular(self.normal, self._basis() @ solved, upper=False)
        return self.weights[slots] / (solved.square().sum(1) - projected.square().sum(1)).mT

    def _basis(self) -> Tensor:
        return self.whitened[:, -self.normal.shape[-1] :]

    def _solve(self, width: int) -> None:
        whitened = self.whitened
        z, basis = whitened[:, :width], whitened[:, width:]
        products = basis @ whitened.mT
        products[:, 0, width].add_(BIAS_PRECISION)
        normal = torch.linalg.cholesky(products[..., width:])
        offsets = torch.cholesky_solve(products[..., :width], normal)
        alpha = solve_triangular(self.factor.mT, (z - offsets.mT @ basis).mT, upper=True)
        self.normal, self.weights, self.bias = normal, ungrouped(alpha[:, : len(self.centres)]), offsets[:, 0].flatten()


def _spare_slots(rows: int) -> int:
    """More mean rarer refits, but dearer updates."""
    return 2 * math.isqrt(rows) + 8

"""An LSSVM's linear system, solved exactly and kept solved as rows come and go."""

import math

import torch
from torch import Tensor
from torch.linalg import solve_triangular
from torch.nn.functional import pad

from mts_torch.kernel.covariance import Kernel, chunks
from mts_torch.kernel.solver import BIAS_PRECISION, WILD_TARGET, Solver, grouped, ungrouped


class ExactSolver(Solver):
    """Holds H = K + I/gamma = L L' for each group of outputs, with spare slots that are identity rows.

    A new row takes a spare slot: one more row of L, written in place. A deleted row keeps its slot and gains a free
    offset of its own, which absorbs its target just as the bias b absorbs the mean. With B = L^-1 [1, e_deleted...]
    and z = L^-1 y, the offsets are c = (B'B)^-1 B'z and alpha = L^-T (z - B c). So either change is one triangular
    solve, where rotating a row out of L takes several passes over it. When the spare slots run out, `update` declines
    and the caller refits, which also keeps rounding from building up.
    """

    factor: Tensor  # L, (groups, slots, slots)
    whitened: Tensor  # [z, B], (groups, slots, outputs a group + 1 + deleted)
    seen: Tensor  # whether each used slot had a target, (groups, used)
    slots: Tensor  # of the rows that are held, (rows,)

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self.register_fitted("factor", "whitened", "seen")
        self.register_fitted("slots", dtype=torch.long)

    def fit(self, kernel: Kernel, points: Tensor, targets: Tensor) -> None:
        rows = len(points)
        size = rows + 2 * math.isqrt(rows) + 8
        values, seen = grouped(targets)
        gram = points.new_zeros(len(seen), size, size)
        for span in chunks(rows, rows):
            gram[:, span, : span.stop] = kernel(points[span], points[: span.stop])
        if len(seen) > 1:
            gram[:, :rows, :rows].mul_(seen.unsqueeze(1)).mul_(seen.unsqueeze(2))
        gram.diagonal(dim1=1, dim2=2).add_(pad(torch.where(seen > 0, kernel.noise, 1), (0, size - rows), value=1))
        # Only the lower triangle is read, and the factor overwrites it.
        torch.linalg.cholesky(gram.mT, upper=True, out=gram.mT)
        right = pad(torch.cat([values, seen.unsqueeze(-1)], -1), (0, 0, 0, size - rows))
        self.factor, self.whitened = gram, solve_triangular(gram, right, upper=False).contiguous()
        self.centres, self.seen, self.slots = points, seen, torch.arange(rows, device=self.device)
        self._solve(values.shape[-1])

    def update(self, kernel: Kernel, points: Tensor, targets: Tensor, kept: Tensor) -> bool:
        groups, size, _ = self.factor.shape
        used, added = len(self.centres), len(points) - len(kept)
        gone = self.slots[~kept]
        values, seen = grouped(targets[len(kept) :], groups)
        leaving = targets[: len(kept)][~kept]
        if (
            max(added, len(gone)) > min(size - used, 2 * (size - len(self.slots)) - self.whitened.shape[-1])
            or len(seen) != groups
            or (leaving.abs() > WILD_TARGET).any()
        ):
            return False
        new = slice(used, used + added)
        centres = torch.cat([self.centres, points[len(kept) :]])
        all_seen = torch.cat([self.seen, seen], 1)
        border = kernel(centres[new], centres) * all_seen.unsqueeze(1) * seen.unsqueeze(2)
        right = border.new_zeros(groups, added + len(gone), size)
        right[:, :added, :used] = border[..., :used]
        right[:, added:].scatter_(2, gone.expand(groups, -1).unsqueeze(-1), 1.0)
        solved = solve_triangular(self.factor, right.mT, upper=False)
        rows = solved[..., :added].mT
        # The Schur complement is at least 1/gamma in exact arithmetic.
        complement = border[..., new] - rows @ rows.mT + torch.where(seen > 0, kernel.noise, 1).diag_embed()
        corner, failed = torch.linalg.cholesky_ex(complement)
        if (failed.unsqueeze(-1).bool() | (corner.diagonal(dim1=1, dim2=2).square() < seen * kernel.noise / 2)).any():
            return False

        whitened = torch.cat([self.whitened, solved[..., added:]], -1)
        given = pad(torch.cat([values, seen.unsqueeze(-1)], -1), (0, whitened.shape[-1] - values.shape[-1] - 1))
        whitened[:, new] = solve_triangular(corner, given - rows @ whitened, upper=False)
        self.factor[:, new] = rows
        self.factor[:, new, new] = corner
        self.centres, self.seen, self.whitened = centres, all_seen, whitened
        self.slots = torch.cat([self.slots[kept], torch.arange(used, used + added, device=self.device)])
        self._solve(values.shape[-1])
        return True

    def variance(self, kernel: Kernel, points: Tensor) -> Tensor:
        columns = kernel(points, self.centres) * self.seen.unsqueeze(1)
        solved = solve_triangular(self.factor, pad(columns, (0, self._spare())).mT, upper=False)
        basis, normal = self._offsets(self.weights.shape[1] // len(self.factor))
        unexplained = basis.mT @ solved
        unexplained[:, 0] -= 1
        doubt = solve_triangular(normal, unexplained, upper=False).square().sum(1)
        return ((kernel.diagonal() - solved.square().sum(1) + doubt).clamp_min(0) + kernel.noise).mT

    def leave_one_out(self, kernel: Kernel, points: Tensor, targets: Tensor) -> Tensor:
        """alpha_i over the diagonal of H^-1 with the offsets projected out."""
        identity = torch.eye(self.factor.shape[-1], dtype=points.dtype, device=self.device)
        inverse = solve_triangular(self.factor, identity, upper=False)
        basis, normal = self._offsets(targets.shape[1] // len(self.factor))
        projected = solve_triangular(normal, basis.mT @ inverse, upper=False)
        diagonal = inverse.square_().sum(1) - projected.square().sum(1)
        return torch.where(targets.isnan(), torch.nan, self.weights[self.slots] / diagonal.mT[self.slots])

    def _spare(self) -> int:
        return self.factor.shape[-1] - len(self.centres)

    def _offsets(self, width: int) -> tuple[Tensor, Tensor]:
        """B, and the factor of B'B."""
        basis = self.whitened[..., width:]
        normal = basis.mT @ basis
        normal[:, 0, 0] += BIAS_PRECISION
        return basis, torch.linalg.cholesky(normal)

    def _solve(self, width: int) -> None:
        basis, normal = self._offsets(width)
        z = self.whitened[..., :width]
        offsets = torch.cholesky_solve(basis.mT @ z, normal)
        alpha = solve_triangular(self.factor.mT, z - basis @ offsets, upper=True)
        self.weights, self.bias = ungrouped(alpha[:, : len(self.centres)]), offsets[:, 0].flatten()

"""The two formulas of fuzzy c-means, and their alternation in cache-sized blocks of rows."""

from collections.abc import Iterator

import torch
from torch import Tensor

from mts_torch.numerics.chunks import chunk_rows
from mts_torch.numerics.distances import squared_distances
from mts_torch.numerics.iteration import until_settled

BLOCK_DISTANCES = 2**19
ALIGNMENT = 8  # rows padded to a multiple of this make the product that sums them a third quicker
LEAST_SQUARE = 1e-18
LEAST_WEIGHT = 1e-24  # smaller ones would turn denormal, which is slow


def memberships(x: Tensor, centres: Tensor, fuzziness: float = 2.0) -> Tensor:
    """Each cluster's share of each row, (..., rows, clusters). Crisp, with a finite gradient, on a centre."""
    squares = squared_distances(centres, x).clamp_min(LEAST_SQUARE)
    closeness = (squares.detach().amin(-2, keepdim=True) / squares) ** (1 / (fuzziness - 1))
    return (closeness / closeness.sum(-2, keepdim=True)).mT


class Rounds:
    """Rows laid out once for many rounds, as [x, 1, |x|^2]: one product gives distances, and one sums.

    Args:
        x: (..., rows, columns), centred.
        centres: How many centres a round has in all, which sets the size of a block.
        dtype: Of the arithmetic, by default that of x.
    """

    def __init__(self, x: Tensor, centres: int, dtype: torch.dtype | None = None) -> None:
        size = chunk_rows(BLOCK_DISTANCES, centres, x.device, least=1024)
        width, self.blocks = x.shape[-1], []
        for rows in x.detach().split(size, -2):
            block = rows.new_ones(*rows.shape[:-1], width + 2 + -(width + 2) % ALIGNMENT, dtype=dtype)
            block[..., :width] = rows
            block[..., width + 1] = torch.linalg.vector_norm(block[..., :width], dim=-1).square_()
            self.blocks.append(block)

    def step(self, centres: Tensor, fuzziness: float, active: Tensor | None = None) -> Tensor:
        """The means of the rows weighted by membership^m. Centres that are not `active` take no part."""
        lengths = centres.square().sum(-1, keepdim=True)
        lengths = lengths if active is None else lengths.masked_fill(~active.unsqueeze(-1), 1e30)
        terms = torch.cat([-2 * centres, lengths, torch.ones_like(lengths)], -1).to(self.blocks[0].dtype)
        width = centres.shape[-1]
        parts = [_weights(terms @ block[..., : width + 2].mT, fuzziness) @ block for block in self.blocks]
        sums = torch.stack(parts).sum(0, dtype=centres.dtype)
        moved = sums[..., :width] / sums[..., width : width + 1]
        return moved if active is None else torch.where(active.unsqueeze(-1), moved, centres)

    def run(
        self, centres: Tensor, *, fuzziness: float, max_iter: int, tol: float, active: Tensor | None = None
    ) -> tuple[Tensor, int, bool]:
        """The centres, the rounds that were run, and whether no coordinate moved by `tol` in the last."""

        def rounds(centres: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
            while True:
                previous, centres = centres, self.step(centres, fuzziness, active)
                yield centres, (centres - previous).abs().max() < tol

        return until_settled(rounds(centres), max_iter, centres.device)


def fuzzy_c_means(
    x: Tensor, centres: Tensor, *, fuzziness: float, max_iter: int, tol: float, active: Tensor | None = None
) -> tuple[Tensor, bool]:
    """Alternate memberships and centres until no coordinate of a centre moves by `tol`.

    Args:
        x: (..., rows, columns), centred.
        centres: The starts, (..., clusters, columns).
        fuzziness: The exponent m > 1.
        max_iter: The most rounds.
        tol: In the units of x.
        active: (..., clusters), so that one batch can hold different numbers of clusters.

    Returns:
        The centres, and whether they converged.
    """
    rounds = Rounds(x, centres.shape[:-1].numel())
    centres, _, converged = rounds.run(centres, fuzziness=fuzziness, max_iter=max_iter, tol=tol, active=active)
    return centres, converged


def _weights(squares: Tensor, fuzziness: float) -> Tensor:
    """Memberships^m from squared distances, (..., clusters, rows), which are used up."""
    squares.clamp_min_(LEAST_SQUARE)
    if fuzziness == 2:
        closeness = squares.reciprocal_()
        return closeness.mul_(closeness.sum(-2, keepdim=True).reciprocal_()).square_()
    # With r = least d^2 / d^2 and q = r^(1 / (m - 1)), u^m is q r / (sum of q)^m: one power for each distance, not two.
    power = 1 / (fuzziness - 1)
    ratios = torch.div(squares.amin(-2, keepdim=True), squares, out=squares).clamp_min_(
        LEAST_WEIGHT ** (1 / (power + 1))
    )
    closeness = _power(ratios, power)
    return ratios.mul_(closeness).mul_(closeness.sum(-2, keepdim=True).log_().mul_(-fuzziness).exp_())


def _power(values: Tensor, power: float) -> Tensor:
    """A new tensor. Whole powers go by squares and cubes. Either way is several times quicker than torch's own."""
    whole = round(power)
    if whole < 2 or abs(power - whole) > 1e-12:
        return values.log().mul_(power).exp_()
    if whole <= 3:
        return values**whole
    if whole % 3 == 0:
        return _power(values, whole // 3).pow_(3)
    if whole % 4 == 0:
        return _power(values, whole // 2).square_()
    return _power(values, whole - 1).mul_(values)

"""Each column's variogram, the lags that this suggests, and fills from a gap's two edges."""

import torch
from torch import Tensor

from mts_torch.numerics.chunks import column_spans
from mts_torch.numerics.gaps import nearest_samples

FARTHEST = 4096  # rows; beyond it a column counts as uncorrelated
FEWEST_PAIRS = 8
LEAST_CORRELATION = 0.2
LEAST_CYCLE = 0.02  # the mean recovery of correlation, after its fall, that counts as a cycle
LONGEST_CYCLE = 400


def variogram(z: Tensor) -> Tensor:
    """Half the mean squared change of standardised columns over 0, 1, ... rows, as (distances, columns).

    It is 1 less the autocorrelation, but keeps its precision near 0 and needs no regular sampling. A distance with
    few pairs of samples takes the value of the next that has enough, and the last row is 1.
    """
    reach = min(len(z) // 3, FARTHEST) + 1
    size = 1 << (len(z) + reach).bit_length()
    semivariances = z.new_ones(reach + 1, z.shape[1])
    distances = torch.arange(reach + 1, device=z.device)
    # Each distance is pooled with those within a sixteenth of it, which steadies irregularly sampled columns.
    low, high = distances[:-1] - distances[:-1] // 16, (distances[1:] + distances[:-1] // 16).clamp_max(reach)
    for span in column_spans(z):
        values = z[:, span].T.contiguous()
        seen, filled = (~values.isnan()).to(z.dtype), values.nan_to_num()
        ones, firsts, squares = torch.fft.rfft(torch.stack([seen, filled, filled.square()]), size)
        spectra = torch.stack([(ones * ones.conj()).real, (squares * ones.conj() - firsts * firsts.conj()).real])
        running = torch.nn.functional.pad(torch.fft.irfft(spectra, size)[..., :reach].cumsum(2), (1, 0))
        pairs, changes = running[..., high] - running[..., low]
        enough = torch.nn.functional.pad(pairs > FEWEST_PAIRS - 0.5, (0, 1), value=True)
        _, following = nearest_samples(enough)
        semivariances[:, span] = torch.nn.functional.pad(changes / pairs, (0, 1), value=1.0).gather(1, following).T
    semivariances[0] = 0
    return semivariances.clamp_(0, 2)


def choose_lags(semivariances: Tensor, missing: Tensor) -> list[int]:
    """Useful lags, the best first: 1, a cycle or else the usual gap's length, and 2. None if rows are unrelated.

    Args:
        semivariances: The variogram of the columns that vary.
        missing: Their gaps, (rows, columns).
    """
    noise = 4 / (~missing).sum(0).sqrt()
    correlated = 1 - semivariances[1] > noise.clamp_min(LEAST_CORRELATION)
    if len(semivariances) < 6 or not correlated.any():
        return []
    near = semivariances[:-1][: LONGEST_CYCLE + 1, correlated]
    recovery = (near.cummax(0).values - near).mean(1)
    # The first return that is nearly as strong as the strongest, followed to its peak.
    cycle = int((recovery >= 0.6 * recovery.max()).byte().argmax())
    cycle += int(recovery[cycle : cycle + cycle // 3 + 1].argmax())
    if cycle > 2 and recovery[cycle] > LEAST_CYCLE and near[cycle].min() < 0.5 * near[:cycle].mean(0).max():
        return [1, cycle, 2]
    gaps = (missing[1:] & ~missing[:-1]).sum() + missing[0].sum()
    usual = min(round(float(missing.sum() / gaps.clamp_min(1))), len(near) - 1)
    return [1, usual, 2] if usual > 2 and near[usual].min() < 1 - LEAST_CORRELATION else [1, 2]


def krige_gaps(
    z: Tensor, semivariances: Tensor, causal: bool, beyond: Tensor
) -> tuple[tuple[Tensor, Tensor], Tensor, Tensor]:
    """Fill standardised columns from the samples at each gap's edges, or only the earlier one if `causal`.

    The line between them is shrunk to the mean as their correlation with the row falls.

    Returns:
        The rows and columns of the cells that are more than their column's `beyond` from any such edge, their fills,
        and the fills' variances.
    """
    before, after = nearest_samples((~z.isnan()).T.contiguous())
    rows, beyond = torch.arange(len(z), device=z.device), beyond.unsqueeze(1)
    columns, rows = ((rows - before > beyond) & (after - rows > (0 if causal else beyond))).nonzero().unbind(1)
    before, after = before[columns, rows], after[columns, rows]
    has_before, has_after = before >= 0, (after < len(z)) & (not causal)

    def over(distances: Tensor) -> Tensor:
        return semivariances[distances.clamp_max(len(semivariances) - 1), columns]

    back, ahead = torch.where(has_before, over(rows - before), 1), torch.where(has_after, over(after - rows), 1)
    share = torch.where(has_before & has_after, (rows - before).to(z.dtype) / (after - before), has_after)
    first, last = (z[edge.clamp_max(len(z) - 1), columns].nan_to_num() for edge in (before, after))
    line = (first * has_before).lerp(last * has_after, share)
    covariance = (1 - back.lerp(ahead, share)).clamp_min(0)
    variance = 1 - 2 * share * (1 - share) * over(after - before).clamp_max(1)
    gain = (covariance / variance).clamp_max(1)
    # The floor covers estimates at the three distances that contradict each other.
    error = torch.maximum(1 - 2 * gain * covariance + gain.square() * variance, 0.25 * torch.minimum(back, ahead))
    return (rows, columns), gain * line, error

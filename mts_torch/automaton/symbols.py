"""Signals as symbols, and the D-Markov machine over them (Ray 2004; Rajagopalan & Ray 2006)."""

from typing import NamedTuple

import torch
from torch import Tensor

ALPHABET = 8
DEEPEST = 4
FOLDS = 4


def equal_width_edges(x: Tensor, alphabet: int = ALPHABET) -> Tensor:
    """The inner edges of bins of one width between the extremes of x, (rows,). NaN is ignored."""
    low, high = x[~x.isnan()].aminmax()
    return low + (high - low) * torch.arange(1, alphabet, device=x.device, dtype=x.dtype) / alphabet


def maximum_entropy_edges(x: Tensor, alphabet: int = ALPHABET) -> Tensor:
    """The inner edges of bins that hold equal shares of x, (rows,). NaN is ignored."""
    ordered = x[~x.isnan()].sort().values
    return ordered[torch.arange(1, alphabet, device=x.device) * len(ordered) // alphabet]


def symbolise(x: Tensor, edges: Tensor) -> Tensor:
    """The bin of each value, from 0; values beyond the training range take the outer bins."""
    return torch.bucketize(x.contiguous(), edges, right=True)


def words(symbols: Tensor, depth: int, alphabet: int = ALPHABET) -> Tensor:
    """The last `depth` symbols at each row as one number, q_k = sum_i s_(k-i) alphabet^i. The first symbol pads."""
    padded = torch.cat([symbols[:1].expand(depth), symbols])
    places = alphabet ** torch.arange(depth - 1, -1, -1, device=symbols.device)
    return (padded.unfold(0, depth, 1)[1:] * places).sum(-1)


class DMarkovMachine(NamedTuple):
    """What follows each word of `depth` symbols.

    Attributes:
        counts: (alphabet^depth, outcomes): how often each outcome followed each word.
        probabilities: Like `counts`. A word seen seldom or never leans on the word without its oldest symbol, so an
            outcome has probability 0 only if it never happened.
        depth: D.
        loss: The held-out negative log-likelihood.
    """

    counts: Tensor
    probabilities: Tensor
    depth: int
    loss: float


def learn_outcomes(
    longest_words: Tensor, outcomes: Tensor, kinds: int, depth: int | None = None, alphabet: int = ALPHABET
) -> DMarkovMachine:
    """The machine for any outcome that follows a word, such as a switch of mode.

    D is the least, up to DEEPEST, that no greater one plainly beats on held-out stretches of the record.

    Args:
        longest_words: (rows,), of DEEPEST symbols, or of `depth` if that is given.
        outcomes: (rows,), each below `kinds`.
        kinds: The number of outcomes.
        depth: D, if it is not to be chosen.
        alphabet: The number of symbols.
    """
    folds = torch.arange(len(outcomes), device=outcomes.device) * FOLDS // max(len(outcomes), 1)
    best, shorter = None, None
    for length in range((DEEPEST if depth is None else depth) + 1):
        states = alphabet**length
        cells = (folds * states + longest_words % states) * kinds + outcomes
        held_out = cells.bincount(minlength=FOLDS * states * kinds).double().view(FOLDS, states, kinds)
        total = held_out.sum(0, keepdim=True)
        counts = torch.cat([total - held_out, total])
        prior = (total > 0) / (total > 0).sum().clamp_min(1) if shorter is None else shorter.repeat(1, alphabet, 1)
        shorter = (counts + prior) / (counts.sum(-1, keepdim=True) + 1)
        machine = DMarkovMachine(total[0], shorter[-1], length, -float(held_out.xlogy(shorter[:-1]).sum()))
        if best is None or depth is not None or machine.loss < best.loss - 1:
            best = machine
    assert best is not None
    return best

"""The conditions under which one mode gives way to the next."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from mts_torch.automaton.dwell import keeps_time, timed_hazard
from mts_torch.automaton.gates import best_gate
from mts_torch.automaton.history import Rows, tap
from mts_torch.automaton.symbols import ALPHABET, DEEPEST, learn_outcomes, symbolise
from mts_torch.automaton.visits import Visits
from mts_torch.numerics.module import Device, FittedModule

NEVER = -40.0  # log-odds of a switch that was not seen
SURPRISE = 0.02  # the share of switches that the filter expects to ignore the guards
MOST_SWITCHES = 3000


class Guards(FittedModule):
    """The log-odds that a row enters mode j and does not stay in m, given the age of m and the signals:

        base[m, j] + dwell[m, age] + (x, x^2) @ gates[m, :, j] + word_odds[m, word, j]

    A term that a mode does not need is zero. Entering m from m restarts its clock.

    Attributes:
        counts: (modes, modes): the switches seen.
        occupancy: (modes,): the rows spent in each.
        dwell: (modes, ages); the last age stands for all later ones.
        firmness: A factor on the gates in free runs, whose signals lack the noise that softened them.
        taps: What the gates read from a row's window.
        word_taps: (modes, depth): the signal whose symbols each mode watches, newest first.
        word_edges: (modes, alphabet - 1): the bins of that signal.
        word_counts: (modes, words, 1 + modes): stays, then switches.
    """

    counts: Tensor
    occupancy: Tensor
    base: Tensor
    dwell: Tensor
    taps: Tensor
    gates: Tensor
    firmness: Tensor
    word_taps: Tensor
    word_edges: Tensor
    word_odds: Tensor
    word_counts: Tensor

    def __init__(self, device: Device = None) -> None:
        super().__init__(device)
        self.register_fitted("base", "dwell", "gates", "firmness", "word_edges", "word_odds")
        self.register_fitted("counts", "occupancy", "taps", "word_taps", "word_counts", dtype=torch.long)

    @property
    def sees_signals(self) -> bool:
        return bool(len(self.taps) or self.word_taps.numel())

    def count(self, visits: Visits) -> "Guards":
        """Start afresh with a constant chance for each switch that was seen."""
        modes, labels = visits.mode_count, visits.labels
        self.counts = (labels[:-1] * modes + labels[1:]).bincount(minlength=modes**2).view(modes, modes)
        self.occupancy = visits.modes.bincount(minlength=modes)
        stays = (self.occupancy - self.counts.sum(1)).double().clamp_min(0.5)
        self.base = (self.counts / stays.unsqueeze(1)).log().clamp_min(NEVER)
        self.dwell, self.gates = self.base.new_zeros(modes, 1), self.base.new_zeros(modes, 0, modes)
        self.firmness = self.base.new_ones(())
        self.taps, self.word_taps = labels[:0].clone(), labels.new_zeros(modes, 0)
        return self

    def fit(self, rows: Rows, visits: Visits, taps: Tensor, *, clocked: bool = False, plain: bool = False) -> "Guards":
        """For each mode, keep what best explains its exits: chance, its age, a gate on `taps`, or age and gate.

        If `fit_regions` explains them all as well, it takes their place: every visit then informs every threshold.
        `clocked` says that the outputs follow the mode clock, so that even one visit's length is believed.
        `plain` gates read one signal each.
        """
        self.count(visits)
        clocked = clocked or keeps_time(visits)
        gates = self.base.new_zeros(visits.mode_count, 2 * len(taps), visits.mode_count)
        studied = _studied(rows, visits, taps)
        sources, outcomes, ages = (part[-studied:] for part in _outcomes(visits))
        x, tables, total = rows.windows[-studied:, taps], [], 0.0
        for mode in range(visits.mode_count):
            own = sources == mode
            table, cost = self._time(mode, visits, clocked) if self.counts[mode].any() else (self.base.new_zeros(1), 0)
            cost *= int(own.sum()) / int(self.occupancy[mode])
            exits, numbers = torch.cat([outcomes.new_zeros(1), outcomes[own]]).unique(return_inverse=True)
            timed = table[ages[own].clamp_max(len(table) - 1)].clamp(-8, 8) if len(table) > 1 else None
            if len(taps) and len(exits) > 1 and (found := best_gate(x[own], numbers[1:], timed, cost, plain=plain)):
                (weights, cost), with_age = found
                table = table.clamp(-8, 8) if with_age else table.new_zeros(1)
                self.base[mode] = NEVER
                self.base[mode, exits[1:] - 1] = weights[0]
                gates[mode, :, exits[1:] - 1] = weights[1:]
            tables.append(table)
            total += cost
        self._keep(taps, gates)
        self.dwell = stack_held(tables)
        if len(taps) and visits.mode_count > 1:
            charge = 0.5 * math.log(studied) * (int(self.counts.count_nonzero()) - visits.mode_count + 1)
            self.fit_regions(rows, visits, taps, total + charge, plain=plain)
        return self

    def fit_regions(
        self, rows: Rows, visits: Visits, taps: Tensor, ceiling: float = math.inf, *, plain: bool = False
    ) -> "Guards":
        """Give each mode a region of the signals, whatever the mode before; unless that costs more than `ceiling`."""
        studied, modes = _studied(rows, visits, taps), visits.mode_count
        present, labels = visits.modes[-studied:].unique(return_inverse=True)
        x = rows.windows[-studied:, taps]
        found = best_gate(x, labels, None, ceiling, plain=plain) if len(present) == modes > 1 else None
        if found is None:
            return self if ceiling < math.inf else self.count(visits)
        weights = torch.nn.functional.pad(found[0].weights, (1, 0))
        odds = weights - weights.T.unsqueeze(2)
        self.count(visits)._keep(taps, odds[:, 1:])
        self.base = odds[:, 0].clone().fill_diagonal_(NEVER)
        return self

    def fit_words(self, rows: Rows, visits: Visits, columns: int, partition: Callable[[Tensor], Tensor]) -> "Guards":
        """For each mode, a D-Markov machine on the one signal, and with the D, that best foretell its exits."""
        self.count(visits)
        sources, outcomes, _ = _outcomes(visits)
        outputs, modes = rows.y.shape[1], visits.mode_count
        lags = torch.arange(DEEPEST, device=self.device)
        chosen = []
        for mode in range(modes):
            own, options = (sources == mode).nonzero()[:, 0], []
            for column in range(columns):
                taps = tap(int(column < outputs), column, columns) - lags * columns
                edges = partition(rows.windows[:, tap(0, column, columns)])
                seen = (symbolise(rows.windows[:, taps][own + 1], edges) * ALPHABET**lags).sum(-1)
                options.append((learn_outcomes(seen, outcomes[own], 1 + modes), taps, edges))
            chosen.append(min(options, key=lambda option: option[0].loss))
        machines, all_taps, all_edges = zip(*chosen, strict=True)
        depth = max(machine.depth for machine in machines)
        self.word_taps, self.word_edges = torch.stack(all_taps)[:, :depth].clone(), torch.stack(all_edges)
        chances = torch.stack([each.probabilities.repeat(ALPHABET ** (depth - each.depth), 1) for each in machines])
        odds = (chances[..., 1:] / chances[..., :1].clamp_min(1e-12)).log().clamp_min(NEVER)
        self.word_odds = odds - self.base.unsqueeze(1)
        self.word_counts = self.counts.new_zeros(chances.shape)
        for mode, machine in enumerate(machines):
            self.word_counts[mode, : len(machine.counts)] = machine.counts
        return self

    def forward(self, windows: Tensor) -> Tensor:
        """The log-odds without the dwell term, (..., modes, modes), or (modes, modes) if no guard reads a signal."""
        odds = self.base
        if len(self.taps):
            x = windows[..., self.taps]
            odds = odds + torch.tensordot(torch.cat([x, x.square()], -1), self.gates, ([-1], [1]))
        if depth := self.word_taps.shape[1]:
            symbols = (windows[..., self.word_taps].unsqueeze(-1) >= self.word_edges.unsqueeze(1)).sum(-1)
            seen = (symbols * ALPHABET ** torch.arange(depth, device=self.device)).sum(-1)
            odds = odds + self.word_odds[torch.arange(len(self.base), device=self.device), seen]
        return odds

    def surprises(self) -> Tensor:
        """(modes, modes): the chance a row of switches that no guard foresaw, which keeps the filter open-minded."""
        modes = len(self.base)
        rates = ((self.counts.sum(1) + 0.5) / (self.occupancy + 1).double()).unsqueeze(1)
        return SURPRISE * rates.expand(modes, modes) / modes

    def moves(self, windows: Tensor) -> Tensor:
        """The filter's chance of going from each mode to each, (..., modes, modes), blind to age."""
        odds = self(windows)
        if self.dwell.shape[1] > 1:
            timed = self.dwell.ne(0).any(1, keepdim=True)
            odds = torch.where(timed, (self.counts / self.occupancy.double().unsqueeze(1)).log(), odds)
        chances = torch.nn.functional.pad(odds, (1, 0)).softmax(-1)
        surprises = self.surprises()
        entries = chances[..., 1:] + chances[..., 0].diag_embed()
        return (1 - SURPRISE) * entries + surprises + (SURPRISE - surprises.sum(1)).diag()

    def _keep(self, taps: Tensor, gates: Tensor) -> None:
        used = gates.unflatten(1, (2, len(taps))).ne(0).any(3).any(1).any(0)
        self.taps, self.gates = taps[used], gates[:, used.repeat(2)]

    def _time(self, mode: int, visits: Visits, clocked: bool) -> tuple[Tensor, float]:
        """Give the mode a clock if its lengths call for one. Returns its dwell table, and the cost of its exits."""
        own, lengths = visits.labels == mode, visits.lengths
        unfinished = lengths[-1:][own[-1:]]
        own[-1] = False
        if own[1:].sum() > 1 or (own[1:].any() and lengths[0] < 0.98 * lengths[1:][own[1:]].min()):
            own[0] = False  # the record may have opened after its start
        counts = self.counts[mode].double()
        total, shares = counts.sum(), counts / counts.sum()
        choice_cost = -float(counts.xlogy(shares).sum())
        if timed := timed_hazard(lengths[own], unfinished, clocked):
            self.base[mode] = shares.log().clamp_min(NEVER)
            return timed[0].logit().clamp(NEVER, -NEVER), choice_cost - timed[1] * float(total)
        rate, stays = total / self.occupancy[mode], self.occupancy[mode] - total
        return self.base.new_zeros(1), choice_cost - float(total * rate.log() + stays.xlogy(1 - rate))


def stack_held(tables: list[Tensor]) -> Tensor:
    """Tables by age, (ages, ...), stacked; each keeps its last entry out to the length of the longest."""
    ages = torch.arange(max(map(len, tables)), device=tables[0].device)
    return torch.stack([table[ages.clamp_max(len(table) - 1)] for table in tables])


def _studied(rows: Rows, visits: Visits, taps: Tensor) -> int:
    """How many of the last rows teach the gates."""
    return max(visits.rows - max(int(visits.starts[-MOST_SWITCHES:][0]), rows.first_complete(taps), 1), 1)


def _outcomes(visits: Visits) -> tuple[Tensor, Tensor, Tensor]:
    """For each row but the last: its mode, what came next (0 for a stay, else 1 + the mode entered), and its age."""
    modes, ages = visits.modes, visits.ages
    return modes[:-1], torch.where(ages[1:] == 0, modes[1:] + 1, 0), ages[:-1]

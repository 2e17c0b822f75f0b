"""The mixture at work: it estimates, and learns from each lab result."""

from functools import partial

import numpy as np
import torch

from mts_torch.sensor import screening
from mts_torch.sensor.ensemble_member import EnsembleMember, EnsemblePosterior
from mts_torch.sensor.feed import Floats, Times
from mts_torch.sensor.lab_table import CAPACITY, SLACK, LabTable
from mts_torch.sensor.lineup import FIRST_STEPS, LATER_STEPS, choose_tags, tuning
from mts_torch.sensor.members import Member
from mts_torch.sensor.mending import Mender
from mts_torch.sensor.mixture import interval_factor, member_weights, recent_mean_squares
from mts_torch.sensor.modes_member import ModesMember
from mts_torch.sensor.posterior import Posterior
from mts_torch.sensor.state import SensorState
from mts_torch.training.stages import run_directly

TUNED_SHARE = 0.6  # of the leading weight
FREEDOM = 4  # of the Student t errors under which a result judges a fault
TUNING_GROWTH, LONGEST_UNTUNED, CHOOSING_GROWTH = 1 / 3, 250, 2


def condition(state: SensorState, member: Member) -> Posterior:
    """A member's posterior given the stored results."""
    with torch.no_grad():
        return (EnsemblePosterior if isinstance(member, EnsembleMember) else Posterior)(member, state.rows())


def left_out(posterior: Posterior) -> tuple[Floats, Floats]:
    """Each stored result's error and variance given all the others, on the host."""
    errors, variance = posterior.left_out_errors()
    return errors.cpu().numpy(), variance.cpu().numpy()


def review_doubts(state: SensorState, member: Member) -> None:
    """Weigh every stored result by how well the others predict it."""
    labs = state.memory.labs
    for _ in range(3):
        errors, variance = left_out(condition(state, member))
        before, labs.doubt = labs.doubt, screening.doubts_from_others(labs.value, errors, variance)
        labs.expected = (labs.value - errors) * state.facts.std + state.facts.mean
        if np.array_equal(before >= screening.HELD_BACK, labs.doubt >= screening.HELD_BACK):
            return


class Learner:
    """Holds what can be derived from a state: posteriors, weights and the interval's factor. Changes the state."""

    def __init__(self, state: SensorState) -> None:
        self.state, self.facts, self.memory, self.device = state, state.facts, state.memory, state.device
        self._refactorise()

    @torch.inference_mode()
    def estimate(self, windows: Floats, times: Times, lost: Floats | None, *, in_sample: bool = False) -> Floats:
        """Means and variances, (2, rows), in the members' scale.

        Args:
            windows: From `mender`.
            lost: For each row, how far to fall back on the member that reads no sensor, from 0 to 1.
            in_sample: The times are before stored results. Only the leading member is asked.
        """
        x = torch.as_tensor(windows, device=self.device)
        clock = np.empty((2, len(times)))
        clock[0] = (times - self.memory.history.origin) / self.facts.interval
        clock[1] = self.memory.labs.shifted_at(times) if in_sample else self._shifted
        time, shifted = torch.as_tensor(clock, device=self.device).unbind()
        mean, variance = self.posteriors[self.lead].distribution(x, time, shifted)
        if self._followers and not in_sample:
            mean = mean.mul_(self.weights.item(self.lead))
            for posterior, weight in self._followers:
                mean = mean.add_(posterior.forecast(x, time), alpha=weight)
        result = torch.stack([mean, variance])
        if lost is not None:
            fallback = torch.stack(self.posteriors[0].distribution(x, time, shifted))
            result = result.lerp(fallback, torch.as_tensor(lost, device=self.device))
        return result.cpu().numpy()

    @torch.no_grad()
    def learn(self, lab: LabTable) -> None:
        """Compare one result with the estimate for its sample time, then learn it as far as it is believed."""
        memory, labs = self.memory, self.memory.labs
        lab.shifted = labs.shifted_at(lab.sampled)
        mended = self.mender.witnessed(lab.windows, lab.dead, partial(self._odds, lab))
        lab.windows, lab.blind = mended.windows, screening.coarse(np.minimum(mended.unknown @ memory.effects, 1))
        rows, known_count = self.state.rows(lab), int(labs.known_counts(lab.sampled)[0])
        compared = torch.stack([posterior.compare(rows, known_count) for posterior in self.posteriors])
        means, variances, issued_means, issued_variances = compared.cpu().numpy().T

        error = lab.value - self.weights @ means
        std = np.sqrt(variances[self.lead] + lab.blind) * self.factor / screening.NORMAL_90
        std = np.maximum(std, screening.least_std(labs.value, lab.value - error))
        lab.expected = (lab.value - error) * self.facts.std + self.facts.mean
        lab.doubt, lab.surprise = screening.doubts(error, std), error / std
        believed = lab.doubt[0] < screening.HELD_BACK
        lab.errors = (lab.value - issued_means)[None] * believed / max(abs(lab.surprise[0]) / screening.DOUBTFUL, 1)
        if believed:
            lab.score = np.abs(lab.value - self.weights @ issued_means) / np.sqrt(
                issued_variances[self.lead] + lab.blind
            )
            lab.missed = (lab.score > self.factor).astype(float)
        memory.labs, memory.since_tuning = labs + lab, memory.since_tuning + 1
        alive = np.where(lab.dead[0] | ~memory.proven, 0, lab.windows[0, 0])
        memory.low, memory.high = np.minimum(memory.low, alive), np.maximum(memory.high, alive)

        errors = memory.labs.reading - memory.labs.expected
        if (start := screening.shift_start(memory.labs.sampled, memory.labs.surprise, errors)) is not None:
            self._accept_shift(slice(start, None))
        elif memory.since_tuning >= min(max(TUNING_GROWTH * memory.tuned_count, 5), LONGEST_UNTUNED):
            self._retune()
        elif len(memory.labs) >= CAPACITY + SLACK:
            self._drop_oldest()
            self._refactorise()
        else:
            rows = self.state.rows(lab)
            for posterior in self.posteriors:
                posterior.append(rows)
            if any(self.facts.signs):
                for posterior in self.posteriors:
                    posterior.keep_signs(self.state.rows())
            self._reweigh()

    def forget(self, sampled: int) -> None:
        """Take back the results for one sample time."""
        keep = self.memory.labs.sampled != sampled
        if not keep.all():
            self.memory.labs = self.memory.labs[keep]
            self._restart()

    def slopes(self) -> Floats:
        """The estimate's gradient at each stored result, (results, windows, tags), in the members' scale."""
        windows = torch.as_tensor(self.memory.labs.windows, device=self.device)
        parts = [p.slopes(windows) * w for p, w in zip(self.posteriors, self.weights.tolist(), strict=True) if w]
        return torch.stack(parts).sum(0).cpu().numpy()

    def effects(self, slopes: Floats) -> Floats:
        """The variance that each tag causes in the estimate, to first order."""
        windows = self.memory.labs.windows
        return ((slopes * (windows - windows.mean(0))).sum(1) ** 2).mean(0)

    def measure_effects(self) -> None:
        """Store the effects. A tag that is dead keeps its last one, since it shows none."""
        memory, effects = self.memory, self.effects(self.slopes())
        for posterior, weight in zip(self.posteriors, self.weights.tolist(), strict=True):
            if weight and isinstance(posterior.member, ModesMember):  # a gate is flat within a mode, so slopes miss it
                for tag in posterior.member.gate_tags():
                    effects[tag] = max(effects[tag], weight**2 * self._loss_without(posterior, tag))
        memory.effects = np.where(memory.labs.dead[-1], np.maximum(effects, memory.effects), effects)
        self._reweigh()

    @torch.no_grad()
    def _loss_without(self, posterior: Posterior, tag: int) -> float:
        """The variance that a member's estimates would gain, were one tag's readings those of other times."""
        windows = self.state.rows().windows
        others, now = windows.clone(), posterior.summary().latest.expand(len(windows))
        others[:, :, tag] = windows[:, :, tag].roll(len(windows) // 2, 0)
        return float((posterior.forecast(others, now) - posterior.forecast(windows, now)).square().mean()) / 2

    def _odds(self, lab: LabTable, windows: Floats, others: Floats) -> float:
        """The log odds that a result came from `windows` rather than `others`, under heavy-tailed errors."""
        both = np.concatenate([windows, others])
        means, variances = self.estimate(both, lab.sampled.repeat(2), None, in_sample=True)
        squares = (lab.value - means) ** 2 / (variances[0] * (self.factor / screening.NORMAL_90) ** 2)
        return float(np.diff((FREEDOM + 1) / 2 * np.log1p(squares / FREEDOM))[0])

    def _accept_shift(self, latest: slice) -> None:
        """Believe the latest results after all, and let the bias step just before the first of them."""
        labs = self.memory.labs
        size = np.median(labs.reading[latest] - labs.expected[latest]) / self.facts.std
        labs.add_shift(int(labs.sampled[latest].min()), size)
        labs.doubt[latest] = labs.surprise[latest] = 0
        self._restart()

    def _retune(self) -> None:
        state, memory = self.state, self.memory
        self._drop_oldest()
        review_doubts(state, state.members[self.lead])
        # A fuzzy or ensemble model on its own keeps the inputs that its network was built on.
        grown = all(memory.mixed) and len(memory.labs) >= CHOOSING_GROWTH * memory.chosen_count
        new = choose_tags(state) if grown else []
        run_directly(tuning(state, new, FIRST_STEPS))
        # Once the table is full, light members have had their chance.
        growing = memory.tuned_count < CAPACITY
        heavy = zip(state.members, self.weights > TUNED_SHARE * self.weights.max(), strict=True)
        due = [member for member, is_heavy in heavy if member not in new and (is_heavy or growing)]
        run_directly(tuning(state, due, LATER_STEPS))
        memory.since_tuning, memory.tuned_count = 0, len(memory.labs)
        self._refactorise()
        self.measure_effects()

    def _drop_oldest(self) -> None:
        memory = self.memory
        old, memory.labs = memory.labs[:-CAPACITY], memory.labs[-CAPACITY:]
        memory.refused += old.wild()
        memory.ledger.forget_before(
            min(int(memory.labs.sampled.min()), int(memory.labs.known[-1]) - self.facts.horizon)
        )

    def _restart(self) -> None:
        for member in self.state.members:
            member.restart(self.state.rows())
        self._refactorise()

    def _refactorise(self) -> None:
        self.posteriors = [condition(self.state, member) for member in self.state.members]
        self._reweigh()

    def _reweigh(self) -> None:
        memory, labs = self.memory, self.memory.labs
        self.weights = member_weights(labs.errors, memory.mixed)
        self.lead = int(self.weights.argmax())
        self.factor = interval_factor(labs.score, labs.missed)
        self.mean_square = float(recent_mean_squares(labs.errors)[self.lead])
        weighted = enumerate(zip(self.posteriors, self.weights.tolist(), strict=True))
        self._followers = [pair for place, pair in weighted if pair[1] and place != self.lead]
        self.mender, self._shifted = Mender(self.state, self.mean_square), labs.shifted.max()
        self.latest_sample = int(labs.sampled.max())
        self.doubting = bool((labs.doubt[-2:] >= screening.HELD_BACK).all())

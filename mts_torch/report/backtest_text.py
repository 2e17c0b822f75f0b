"""A backtest's findings in words, for the page and the terminal."""

import calendar
import math
from itertools import groupby

import pandas as pd

from mts_torch.records.names import with_unit
from mts_torch.report.tables import rounded, status_shares
from mts_torch.sensor.backtest import Backtest, scores
from mts_torch.sensor.backtest.advice import BASELINE_NAMES, advice, estimator_names
from mts_torch.sensor.backtest.repeatability import FEWEST_REPEATS
from mts_torch.sensor.backtest.unchecked import Unchecked
from mts_torch.sensor.backtest.verdict import Contest, Judgement, estimator_errors

LISTED = 5  # missed results


def summary(result: Backtest) -> list[str]:
    """The page's first screen as lines for a terminal."""
    judgement, metrics, names, lines = result.judgement, result.metrics, estimator_names(result.inferential), []
    if judgement is not None:
        unit = result.sensor.state.config.unit
        lines += [
            *error_lines(judgement, {names["estimate"]: judgement.rmse}, names, metrics["split"], unit),
            *contest_lines(judgement, "sensor", names),
        ]
    lines += filter(None, [left_out(result.left_out, result.comparison, result.judged)])
    lines.append(f"Status: {status_shares(result.by_status['share'])}.")
    if judgement is not None:
        lines.append(f"The estimates' 90% interval held {metrics['coverage']:.0%} of the results.")
        lines += _alarm_lines(result)
        lines += [floor(result)] if result.repeatability.std is not None else []
    verdict = f"Verdict: {result.verdict}. {advice(judgement, result.inferential)}"
    return [*lines, verdict, *(f"  ! {line}" for line in result.cautions)]


def error_lines(
    judgement: Judgement, ours: dict[str, float], names: dict[str, str], start: str, unit: str = ""
) -> list[str]:
    """The RMSE of `ours`, by name, then of every rival and every member."""
    rows = [(name, rmse, "") for name, rmse in ours.items()]
    if (present := judgement.inferential) is not None and present.results:
        rows.append((names[present.rival], present.rmse, fewer(present, judgement)))
    rows += [(name, judgement.baselines[key], "") for key, name in BASELINE_NAMES.items() if key in judgement.baselines]
    rows += [(f"Member: {name}", rmse, "") for name, rmse in judgement.members.items()]
    table = _aligned([(name, f"{rounded(rmse, 4)} {remark}") for name, rmse, remark in rows])
    return [f"{with_unit('RMSE', unit)} on {judgement.results} later lab results, from {start}:", *table]


def contest_lines(judgement: Judgement, subject: str, names: dict[str, str]) -> list[str]:
    """How the subject's RMSE stands to each rival's."""
    rows = [
        (names[own.rival], f"{change(own.ratio)} {likely_range(own)}".strip() + f": {own.outcome}")
        for own in judgement.contests
        if own.ratio is not None
    ]
    return [f"The {subject}'s RMSE against each rival's (and its likely range):", *_aligned(rows)] if rows else []


def left_out(unscored: pd.DataFrame, comparison: pd.DataFrame, judged: pd.DataFrame, column: str = "estimate") -> str:
    """How many later results the verdict does not rest on, and why; "" if there are none."""
    reasons = [f"{count} {reason}" for reason, count in unscored["reason"].value_counts().items()]
    if wild := len(comparison) - len(judged):
        rmse = rounded(estimator_errors(comparison, [column])[column], 4)
        reasons.append(f"{wild} held back as far from every estimate (otherwise the RMSE would be {rmse})")
    whole = len(unscored) + len(comparison)
    return f"{whole - len(judged)} of the {whole} later results were left out: {'; '.join(reasons)}." if reasons else ""


def fewer(contest: Contest, judgement: Judgement) -> str:
    """A remark for a rival that lacks an estimate for some of the results."""
    return f"(on {contest.results} of them)" if contest.results < judgement.results else ""


def change(ratio: float | None) -> str:
    """A ratio of errors as a signed percentage, or as a multiple if it is large."""
    if ratio is None:
        return ""
    return f"{ratio - 1:+.0%}" if ratio < 3 else f"{ratio:.1f} times" if ratio < 100 else "over 100 times"


def likely_range(contest: Contest) -> str:
    return "" if contest.low is None else f"({change(contest.low)} to {change(contest.high)})"


def floor(result: Backtest) -> str:
    """How much of the error is the lab's own."""
    noise, unit = result.repeatability, result.sensor.state.config.unit
    unit = f" {unit}" if unit else ""
    if noise.std is None:
        rounding = (
            f", and at least {rounded(noise.at_least, 2)}{unit} because results are rounded"
            if noise.at_least > noise.at_most / 20
            else ""
        )
        return (
            f"The lab's repeatability is not measured: that needs {FEWEST_REPEATS} replicates (further results for one "
            f"sample time), and the record has {noise.repeats}. Judging by the soft sensor's error and the scatter "
            f"between successive results, it is at most about {rounded(noise.at_most)}{unit}{rounding}."
        )
    text = (
        f"From {noise.repeats:,} replicates, the lab's repeatability (standard deviation) is {rounded(noise.std)} ± "
        f"{rounded(noise.std / math.sqrt(2 * noise.repeats), 2)}{unit}. No estimator's RMSE can stay below it."
    )
    if result.judgement is None:
        return text
    if (own := result.judgement.rmse**2 - noise.std**2) <= 0:
        return f"{text} The soft sensor's RMSE is no larger than that."
    return f"{text} Without it, the soft sensor's own error is about {rounded(math.sqrt(own))}{unit}."


def condition(unchecked: Unchecked) -> str:
    """A condition without a lab sample."""
    if unchecked.kind == "hours":
        spans = ", ".join(f"{first:02}:00 to {last + 1:02}:00" for first, last in _runs(unchecked.when))
        return f"Times of day: {spans}"
    if unchecked.kind == "weekdays":
        return f"Days: {', '.join(calendar.day_name[day] for day in unchecked.when)}"
    if unchecked.kind == "combination":
        return f"New combinations of {', '.join(unchecked.tags)}"
    tag, low, high = unchecked.tags[0], unchecked.low, unchecked.high
    if low is None or high is None:
        return f"{tag} well below {high:.7g}" if low is None else f"{tag} well above {low:.7g}"
    return f"{tag} between {low:.7g} and {high:.7g}"


def _alarm_lines(result: Backtest) -> list[str]:
    if result.alarms is None:
        return []
    caught, missed, false = result.alarms.loc["estimate"]
    worst = result.misses[result.misses["miss"] == scores.NO_ALARM].head(LISTED)
    return [
        f"Off specification: {caught} caught, {missed} missed; false alarms: {false}.",
        *(
            f"  Missed {row.lab:g} of {row.Index}: the estimate was {rounded(row.estimate, 4)}, {row.status}."
            for row in worst.itertuples()
        ),
        *[f"  And {missed - len(worst)} more, nearer to the estimate."] * bool(missed > len(worst)),
    ]


def _aligned(rows: list[tuple[str, str]]) -> list[str]:
    width = max(len(name) for name, _ in rows)
    return [f"  {name:<{width}}   {text}".rstrip() for name, text in rows]


def _runs(numbers: tuple[int, ...]) -> list[tuple[int, int]]:
    """The first and last of each run of consecutive numbers."""
    runs = [list(run) for _, run in groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0])]
    return [(run[0][1], run[-1][1]) for run in runs]

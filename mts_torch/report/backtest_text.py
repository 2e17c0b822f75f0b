"""A backtest's findings in words, for the page and the terminal."""

import calendar
import math
from itertools import groupby

from mts_torch.report.tables import ESTIMATOR_NAMES, rounded
from mts_torch.sensor.backtest import Backtest
from mts_torch.sensor.backtest.repeatability import FEWEST_REPEATS
from mts_torch.sensor.backtest.unchecked import Unchecked
from mts_torch.sensor.backtest.verdict import BETTER, FEWEST_RESULTS, WORSE, Contest

NOTHING_TO_SCORE = "No lab result after the split can be compared with an estimate, so there is nothing to score."
SLIGHT_GAIN = 0.1


def summary(result: Backtest) -> list[str]:
    """The page's first screen as lines for a terminal."""
    judgement, metrics, lines = result.judgement, result.metrics, []
    if judgement is not None:
        wild = metrics["results"] - judgement.results
        aside = f" (and {wild} wild, with which it is {rounded(metrics['rmse'], 4)})" if wild else ""
        lines += [
            f"RMSE on {judgement.results} later lab results{aside}, from {metrics['split']}:",
            f"  {ESTIMATOR_NAMES['estimate']:<32}{rounded(judgement.rmse, 4)}",
        ]
        for contest in (judgement.linear, judgement.sensor_free):
            doubt = "" if contest.low is None else f" (90% interval {interval(contest)})"
            against = "" if contest.ratio is None else f"the sensor's error: {change(contest.ratio)}{doubt}"
            lines.append(f"  {ESTIMATOR_NAMES[contest.rival]:<32}{rounded(contest.rmse, 4):<11}{against}")
        lines.append(f"The estimates' 90% interval held {metrics['coverage']:.0%} of the results.")
        if result.alarms is not None:
            caught, missed, false = result.alarms.loc["estimate"]
            lines.append(f"Off specification: {caught} caught, {missed} missed; false alarms: {false}.")
        if result.repeatability.std is not None:
            lines.append(floor(result))
    return [*lines, f"Verdict: {result.verdict}. {advice(result)}", *(f"  ! {line}" for line in result.cautions)]


def advice(result: Backtest) -> str:
    """What the verdict means for the plant."""
    judgement = result.judgement
    if judgement is None:
        return NOTHING_TO_SCORE
    if judgement.outcome == WORSE:
        winner = judgement.sensor_free if judgement.sensor_free.outcome == WORSE else judgement.linear
        return f"Do not put it on the plant as it is: the {ESTIMATOR_NAMES[winner.rival].lower()} did clearly better."
    if judgement.outcome == BETTER:
        return "It beats both a linear model and lab values alone, by more than chance would explain."
    if judgement.results < FEWEST_RESULTS:
        return f"A verdict needs {FEWEST_RESULTS} lab results after the split, and there are {judgement.results}."
    if judgement.sensor_free.outcome == BETTER:
        return "It clearly beats lab values alone, but a linear model with bias update may do as well."
    if (low := judgement.sensor_free.low) is not None and low > 1 - SLIGHT_GAIN:
        return f"It gains under {SLIGHT_GAIN:.0%} on lab values alone, if anything. Look for better tags."
    return "These results do not show that it beats lab values alone. Collect more before relying on it."


def change(ratio: float | None) -> str:
    """A ratio of errors as a signed percentage, or as a multiple if it is large."""
    if ratio is None:
        return ""
    return f"{ratio - 1:+.0%}" if ratio < 3 else f"{ratio:.1f} times" if ratio < 100 else "over 100 times"


def interval(contest: Contest) -> str:
    return "" if contest.low is None else f"{change(contest.low)} to {change(contest.high)}"


def floor(result: Backtest) -> str:
    """How much of the error is the lab's own."""
    noise, unit = result.repeatability, result.sensor.state.config.unit
    unit = f" {unit}" if unit else ""
    if noise.std is None:
        rounding = (
            f", and at least {rounded(noise.at_least, 2)}, from the rounding"
            if noise.at_least > noise.at_most / 20
            else ""
        )
        return (
            f"The lab's own noise is not measured: that needs {FEWEST_REPEATS} replicates (further results for one "
            f"sample time), and the record has {noise.repeats}. It is part both of the sensor's error and of the "
            f"scatter from one result to the next, so it is at most about {rounded(noise.at_most)}{unit}{rounding}."
        )
    text = (
        f"From {noise.repeats:,} replicates, the lab's own noise is {rounded(noise.std)}{unit}, give or take "
        f"{rounded(noise.std / math.sqrt(2 * noise.repeats), 2)}. No RMSE can stay below it for long."
    )
    if result.judgement is None:
        return text
    if (own := result.judgement.rmse**2 - noise.std**2) <= 0:
        return f"{text} The sensor's error cannot be told from it."
    return f"{text} Without it, the sensor's own error is about {rounded(math.sqrt(own))}{unit}."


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


def _runs(numbers: tuple[int, ...]) -> list[tuple[int, int]]:
    """The first and last of each run of consecutive numbers."""
    runs = [list(run) for _, run in groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0])]
    return [(run[0][1], run[-1][1]) for run in runs]

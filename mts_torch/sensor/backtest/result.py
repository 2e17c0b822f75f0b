"""What a backtest found."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mts_torch.records.clock import to_index
from mts_torch.sensor.backtest import scores
from mts_torch.sensor.backtest.cautions import cautions
from mts_torch.sensor.backtest.comparison import Rehearsal
from mts_torch.sensor.backtest.findings import Findings
from mts_torch.sensor.backtest.json_values import as_json
from mts_torch.sensor.backtest.repeatability import Repeatability, repeatability
from mts_torch.sensor.backtest.verdict import NOT_PROVEN, Judgement, judge
from mts_torch.sensor.labs.held_back import held_back_table
from mts_torch.sensor.soft_sensor import SoftSensor

SECOND = 1e9


@dataclass(frozen=True)
class Backtest(Findings):
    """A backtest's results, with those of `Findings`.

    Attributes:
        sensor: The sensor as fitted at the split.
        zone: The record's time zone.
        estimates: What `sensor.predict` gives, from the split on.
        comparison: By sample time: each scored lab result, the estimate, interval and status that stood when it was
            sampled, the estimate of each baseline, each member (`member: NAME`) and any `inferential`, and whether the
            result was held back as an outlier.
        judged: The same on equal terms: the baselines learn no result that the sensor held back, and held-back
            results that no baseline came near are left out.
        judgement: The figures behind the verdict, from `judged`; None with no results.
        left_out: The results after the split that are not scored: value and reason, by sample time.
        inferential: The tag that `sensor.compare` names, or None.
        held_back: Lab results that were not learnt: value, expected and reason, by sample time.
        masked: Shutdowns and excluded periods after the split: start, end and reason.
        members: Each member's weight at the end.
    """

    sensor: SoftSensor
    zone: str | None
    estimates: pd.DataFrame
    comparison: pd.DataFrame
    judged: pd.DataFrame
    judgement: Judgement | None
    left_out: pd.DataFrame
    inferential: str | None
    held_back: pd.DataFrame
    masked: pd.DataFrame
    members: dict[str, float]
    repeatability: Repeatability

    @property
    def verdict(self) -> str:
        """Against the linear model, lab values alone and any inferential: "better", "not proven" or "worse"."""
        return NOT_PROVEN if self.judgement is None else self.judgement.outcome

    @property
    def member_errors(self) -> dict[str, float]:
        """Each member's own RMSE by its name, on the results and the terms of the verdict."""
        return {} if self.judgement is None else self.judgement.members

    @cached_property
    def cautions(self) -> list[str]:
        """What speaks against the sensor whatever the verdict, as sentences."""
        return cautions(self)

    @cached_property
    def misses(self) -> pd.DataFrame:
        """The scored results that were off specification without an alarm, then those outside the interval."""
        return scores.misses(self.rehearsal.comparison, self.sensor.spec)

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """What metrics.json holds; docs/using/report.md has the keys."""
        config, split, judged = self.rehearsal.end.config, self.split, self.rehearsal.judged
        shares = self.by_status["share"].sort_values(ascending=False)
        return as_json(
            {
                "target": config.target,
                "split": to_index(np.array([split]), self.zone)[0].isoformat(),
                **scores.error_scores(self.rehearsal.comparison),
                "left_out": self.left_out["reason"].value_counts().to_dict(),
                "status": shares[shares > 0].to_dict(),
                "members": self.members,
                "inputs": {effect.tag: effect.importance for effect in self.inputs},
                "verdict": self.verdict,
                "judged": self.judgement,
                "cautions": self.cautions,
                "leaks": {leak.tag: leak.delay / SECOND for leak in config.leaks},
                "compare": self.inferential,
                "spec": self.sensor.spec,
                "alarms": self.alarms,
                "misses": [
                    {"sampled": time.isoformat(), **row}
                    for time, row in zip(self.misses.index, self.misses.to_dict("records"), strict=True)
                ],
                "repeatability": self.repeatability,
                "unchecked": {"share": self.unchecked_share, "conditions": self.unchecked},
                "gains": {
                    effect.tag: {
                        "gain": effect.gain,
                        "period_gains": list(effect.period_gains.values()),
                        "dead_time_s": effect.dead_time / SECOND,
                        "main_lag_s": effect.main_lag / SECOND,
                    }
                    for effect in self.inputs
                },
                "bias": (judged["estimate"] - judged["lab"]).mean(),
                "interval": scores.interval_scores(self.rehearsal.comparison),
                "by_status": self.by_status,
                "error_growth": self.error_growth,
            }
        )


def backtest_of(run: Rehearsal, sensor: SoftSensor, split: int, zone: str | None) -> Backtest:
    """The verdict and the scores of a rehearsal."""
    end, judgement = run.end, judge(run.judged)
    return Backtest(
        rehearsal=run._replace(end=replace(end, mixture=end.mixture.without_posteriors())),
        split=split,
        sensor=sensor,
        zone=zone,
        # The user may rearrange these before a finding is first read.
        estimates=run.estimates.copy(deep=False),
        comparison=run.comparison.copy(deep=False),
        judged=run.judged.copy(deep=False),
        judgement=judgement,
        left_out=run.left_out,
        inferential=None if run.inferential is None else run.inferential.tag,
        alarms=None if sensor.spec is None else scores.alarms(run.spared, sensor.spec),
        held_back=held_back_table(end.held_back, zone),
        masked=scores.masked_periods(run.estimates, run.masked),
        members=end.member_weights,
        repeatability=repeatability(run.believed, None if judgement is None else judgement.rmse),
    )

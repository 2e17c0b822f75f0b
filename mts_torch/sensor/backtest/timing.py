"""Cautions about a record's time stamps, for a fit as for a backtest."""

from collections.abc import Iterator

import pandas as pd

from mts_torch.records.clock import describe_duration
from mts_torch.sensor.backtest.explanation import InputEffect, main_inputs
from mts_torch.sensor.config import FittedConfig

# A dead time that could be a lab's turnaround: an hour, or less for a quick lab, and more than rows can blur.
TURNAROUND, SHARE_OF_INTERVAL, FEWEST_ROWS = pd.Timedelta("1h").value, 0.25, 3


def timing_cautions(config: FittedConfig, inputs: list[InputEffect]) -> Iterator[str]:
    """Name each leak, and ask about the lab's stamps if even the quickest main input acts late."""
    for leak in config.leaks:
        when = f"{describe_duration(leak.delay)} later" if leak.delay > 1 else "after that sample"
        yield (
            f"{leak.tag} jumps or bends at the lab's sample times by what the lab is about to report, so it seems to "
            f"be computed from the results, and is used only {when}. If it is really known at once, give "
            f'--delay "{leak.tag}=0".'
        )
    shared = min((effect.dead_time for effect in main_inputs(inputs)), default=0)
    long = max(min(TURNAROUND, SHARE_OF_INTERVAL * config.interval), FEWEST_ROWS * config.basis.period)
    if shared >= long and config.lab_delay is not None:  # with reported times, the others are surely sample times
        yield (
            f"Every main input acts only after a dead time of about {describe_duration(shared)} or more. Are the "
            "lab's time stamps the times when results were reported? Then the estimates are as late as the lab: "
            "export the times when the samples were taken."
        )

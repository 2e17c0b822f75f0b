"""What `mts predict` says of a run: the estimates, each lab result's fate, and anything odd about the export."""

from pathlib import Path

import pandas as pd

from mts_torch.records.options import quote
from mts_torch.report.tables import status_shares
from mts_torch.sensor.periods import longest_hold, status_periods, time_shares
from mts_torch.sensor.serving.exports import Receipt
from mts_torch.sensor.stream import Stream

LISTED = 5  # results of each fate
SENTENCES = {
    "correction": "Replaced the earlier result of {time} with {value:g}.",
    "replicate": "Took {value:g} as a replicate of the result of {time}.",
    "withdrawn": "Withdrew the lab result {value:g} of {time}.",
    "held back": "Held back the lab result {value:g} of {time}: {reason}.",
}


def summary(live: Stream, estimates: pd.DataFrame, path: Path) -> list[str]:
    config, receipt = live.sensor.state.config, live.receipt
    assert receipt is not None
    target, shares = config.target, time_shares(status_periods(estimates, longest_hold(config)))
    estimated = f"Estimated {target} at {len(estimates):,} times ({status_shares(shares)}): {path}"
    return [*_export(receipt, target), estimated, *_results(receipt.results, target not in receipt.silent)]


def _export(receipt: Receipt, target: str) -> list[str]:
    lines = []
    if receipt.left is not None:
        lines.append(
            f"The sensor had jumped to {receipt.left}, and these rows are from before that jump. "
            f"It carries on from {receipt.start}."
        )
    if receipt.end == receipt.start:
        lines.append(f"No value is newer than the model's last row, {receipt.end}. Check the export's dates.")
    elif receipt.blank_rows:
        lines.append(f"The last {receipt.blank_rows} rows are blank, so the sensor stays at {receipt.end}.")
    if target in receipt.silent:
        lines.append(f"The files hold no {target}, so no lab result was learnt from them.")
    if tags := [tag for tag in receipt.silent if tag != target]:
        lines.append(f"These tags have no value in the files, and count as failed: {quote(tags, 8)}.")
    return lines


def _results(results: pd.DataFrame, any_given: bool) -> list[str]:
    kinds = results["fate"].map(lambda fate: fate.partition(":")[0])
    learnt = results[kinds.isin(["learnt", "replicate", "correction"])].sort_index()
    lines = ["Learnt no new lab result."] if any_given and learnt.empty else []
    if not learnt.empty:
        count = "1 lab result," if len(learnt) == 1 else f"{len(learnt)} lab results, the latest"
        lines.append(f"Learnt {count} {learnt['value'].iloc[-1]:g} of {learnt.index[-1]}.")
    for kind, sentence in SENTENCES.items():
        own = results[kinds == kind]
        for time, value, fate in own.tail(LISTED).itertuples():
            lines.append(sentence.format(time=time, value=value, reason=fate.partition(": ")[2]))
        if len(own) > LISTED:
            lines.append(f"The same for {len(own) - LISTED} earlier ones.")
    if waiting := int((kinds == "waiting").sum()):
        lines.append(f"Results that were reported after the last row, and wait for a later run: {waiting}.")
    return lines

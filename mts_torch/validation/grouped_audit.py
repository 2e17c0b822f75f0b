"""Checking a record of any width: a wide one is audited in groups of related tags."""

from typing import Any

import torch
from torch import Tensor

from mts_torch.errors import InputError
from mts_torch.numerics.checks import as_table
from mts_torch.numerics.column_groups import related_groups
from mts_torch.validation.audit import Audit, audit
from mts_torch.validation.faults import Fault
from mts_torch.validation.validator import SensorValidator, Verdict, blank_verdict

GROUP_TAGS = 64


@torch.no_grad()
def audit_in_groups(validator: SensorValidator, x: Any, **options: Any) -> Audit:
    """What `audit` finds with these `options`. Above 100 columns `validator` only lends its options to the groups.

    By default those have linear models, since one AANN costs as much as the rest of a wide audit.
    """
    table = as_table(validator, x)
    groups = related_groups(table, GROUP_TAGS)
    if len(groups) == 1:
        return audit(validator, table, **options)
    config = validator.config()
    if validator.recipe == "default" and validator.steps is None:
        config |= {"steps": 0, "regions": 1}
    parts, failures = [], []
    for group in groups:
        try:
            own = SensorValidator(**config, device=validator.device)
            parts.append((group, audit(own, table[:, group], sparing=True, **options)))
        except InputError as error:  # such as a group of frozen tags, which stay unchecked
            failures.append(error)
    if not parts:
        raise failures[0]
    return _joined(table, parts, validator.false_alarms)


def _joined(x: Tensor, parts: list[tuple[Tensor, Audit]], false_alarms: float) -> Audit:
    """One audit from each group's columns and audit."""
    groups, audits = zip(*parts, strict=True)

    def whole(blank: Tensor, pieces: list[Tensor]) -> Tensor:
        blank = blank.clone()
        for group, piece in zip(groups, pieces, strict=True):
            blank[..., group] = piece
        return blank

    def renumbered(field: str) -> list[Fault]:
        faults = [
            fault._replace(
                column=int(group[fault.column]), rival=None if fault.rival is None else int(group[fault.rival])
            )
            for group, own in parts
            for fault in getattr(own, field)
        ]
        return sorted(faults, key=lambda fault: fault.first)

    def mostly(rows: list[Tensor]) -> Tensor:
        return torch.stack(rows).double().mean(0) > 0.5

    reference, blank = mostly([own.reference for own in audits]), blank_verdict(x)
    verdicts = _at_one_limit(audits, false_alarms)
    by_column = (whole(blank[field], [own[field] for own in verdicts]) for field in range(len(blank) - 1))
    unknown = torch.full_like(x[0], torch.nan)
    return Audit(
        faults=renumbered("faults"),
        doubtful=renumbered("doubtful"),
        corrected=whole(x, [own.corrected for own in audits]),
        verdict=Verdict._make([*by_column, mostly([own.strange for own in verdicts])]),
        reference=reference,
        clear=whole(unknown, [own.clear for own in audits]),
        shortest=audits[0].shortest,
        checkable=whole(blank.faulty[0], [own.checkable for own in audits]),
        std=whole(unknown, [own.std for own in audits]),
        spread=whole(unknown, [own.spread for own in audits]),
    )


def _at_one_limit(audits: tuple[Audit, ...], false_alarms: float) -> list[Verdict]:
    """The groups' verdicts, with the limit outside lasting faults raised until all together keep to `false_alarms`."""
    odds = [own.verdict.log_odds.amax(1) for own in audits]
    healthy = torch.stack([best.where(own.reference, 0) for best, own in zip(odds, audits, strict=True)])
    learnt = torch.stack([own.reference for own in audits]).any(0)
    limit = healthy.amax(0)[learnt].clamp_min(0).quantile(1 - false_alarms)
    verdicts = []
    for best, own in zip(odds, audits, strict=True):
        kept = (best > limit).unsqueeze(1).repeat(1, len(own.std))
        for fault in (*own.faults, *own.doubtful):
            kept[fault.first : fault.last + 1, fault.column] = True
        faulty, corrected, size, deviation, log_odds, strange = own.verdict
        read = corrected + size
        verdicts.append(Verdict(faulty & kept, corrected.where(kept, read), size * kept, deviation, log_odds, strange))
    return verdicts

"""A later export as a model's training record was read: by its names, units, sentinels and lab columns."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from mts_torch.errors import InputError
from mts_torch.records.cells.units import same_unit
from mts_torch.records.channel import Channel, Filling
from mts_torch.records.conventions import Conventions, TagConvention
from mts_torch.records.decisions import recall
from mts_torch.records.finder import ChannelFinder
from mts_torch.records.names import bare_name
from mts_torch.records.read import read
from mts_torch.records.record import Record


def conform(record: Record, conventions: Conventions, needed: list[str], optional: Iterable[str]) -> Record:
    """The channels that the training record had too, under its names. Filled columns are as they were exported.

    Args:
        needed: The channels that the model reads. One without values in this export is there, and empty.
        optional: Those that may lack even a column beside the rest of their table, as a lab's do.

    Raises:
        InputError: A needed channel has another unit, or its column was left out.
    """
    record = _read_alike(record, conventions)
    finder, channels = ChannelFinder(record, conventions.tags), {}
    for name, settled in conventions.tags.items():
        if (channel := finder.find(name, needed=name in needed)) is not None:
            if not conventions.knows_fillings:
                settled = replace(settled, filling=_own_filling(record, channel, settled.filling))
            channels[name] = _as_settled(channel, name, settled, check_unit=name in needed)
    lacking = [name for name in needed if name not in channels]
    _refuse_omissions(record, conventions, channels, [name for name in lacking if name not in optional])
    for name in lacking:
        channels[name] = Channel(name, np.empty(0, np.int64), np.empty(0), unit=conventions.tags[name].unit)
    return replace(record, channels=channels)


def _read_alike(record: Record, conventions: Conventions) -> Record:
    """The record, read again if it was read without the model's options, or the reader settled anything otherwise."""
    past = record.provenance
    lacking = [name for name in conventions.options if name not in past.options]
    lacking = [name for name in lacking if name != "timezone" or record.zone is None]
    settled = {decision for decision in conventions.decisions if not past.columns.isdisjoint(decision.columns)}
    if past.given.get("like") == conventions or (not lacking and settled == set(past.decisions)):
        return record
    if past.repeatable:
        return read(*past.sources, **past.given | {"like": conventions})
    lacking += [
        own.subject
        for own in set(past.decisions) - settled
        if own.subject not in past.given and own.contradicts(recall(conventions.decisions, own.subject, own.columns))
    ]
    if lacking:
        raise InputError(
            f"The data was not read as the model's training data was ({lacking[0]}), and its files have changed "
            "since. Read it with mts.read(..., like=sensor)."
        )
    return record


def _own_filling(record: Record, channel: Channel, listed: Filling | None) -> Filling | None:
    """What this export shows. `listed` is given for the target."""
    if listed is None:
        return channel.filling
    found = record.filling(channel.name)
    return replace(listed, bridged=found.bridged) if found.kind == "listed" else found


def _as_settled(channel: Channel, name: str, settled: TagConvention, *, check_unit: bool) -> Channel:
    if check_unit and not same_unit(channel.unit, settled.unit):
        raise InputError(
            f"{channel.name!r} is now in {channel.unit}, and the model was fitted on it in {settled.unit}. "
            f"Export it in {settled.unit}, or fit again."
        )
    values = channel.values if channel.exported is None else channel.exported
    values = values if channel.verbatim else settled.without_codes(values)
    # What the user says of this export, with --lab or --keep, stands.
    filling = None if channel.verbatim else settled.filling or (channel.filling if channel.declared else None)
    known = channel.known if settled.reported else None
    return replace(channel, name=name, values=values, known=known, exported=None, filling=filling)


def _refuse_omissions(record: Record, conventions: Conventions, found: dict[str, Channel], lacking: list[str]) -> None:
    """A long table has no rows for a silent tag, but a wide one has its column: without that it is the wrong export."""

    def has_column(name: str) -> bool:
        return bare_name(conventions.tags[name].state_of or name) in columns

    columns = set(map(bare_name, record.provenance.columns)) if lacking else set()
    wide = {conventions.tags[name].table for name in found if lacking and has_column(name)}
    for name in lacking:
        if conventions.tags[name].table in wide and not has_column(name):
            raise InputError(
                f"The model needs the tag {name!r}, and the export has no such column. {record.nearest(name)} "
                "Add it, if only with empty cells, or fit again with --exclude-tags."
            )

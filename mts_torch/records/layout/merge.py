"""Blocks from all files as one set of channels: files in sequence joined, and different tags kept apart."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import pairwise

import numpy as np

from mts_torch.records.arrays import Floats, Integers
from mts_torch.records.cells import vocabulary as words
from mts_torch.records.cells.dates import NONE
from mts_torch.records.cells.units import first_spellings
from mts_torch.records.channel import Channel, absent_state
from mts_torch.records.layout.blocks import Block
from mts_torch.records.layout.origins import short_names
from mts_torch.records.names import fold, named
from mts_torch.records.options import Notes
from mts_torch.records.times.repeats import in_order

Holders = dict[str, list[tuple[Block, int]]]  # for each name, the blocks that have it and its place in each


def merge(blocks: list[Block], notes: Notes) -> dict[str, Channel]:
    """Join the blocks, which are used up."""
    _name_owners(blocks)
    _spell_alike(blocks)
    _name_apart(blocks, notes)
    _share_withdrawals(blocks)
    names = list(_holders(blocks))
    channels: dict[str, Channel] = {}
    clocks: dict[tuple[str, int], Integers] = {}
    for group in _tables(blocks):
        joined = _join(group, notes)
        times = clocks.setdefault((joined[0].table, len(joined[0].times)), joined[0].times)
        times = times if times is joined[0].times or np.array_equal(times, joined[0].times) else joined[0].times
        channels |= {channel.name: replace(channel, times=times) for channel in joined}
    return {name: channels[name] for name in names}


def _holders(blocks: list[Block]) -> Holders:
    holders: Holders = defaultdict(list)
    for block in blocks:
        for j, channel in enumerate(block.channels):
            holders[channel.name].append((block, j))
    return holders


def _name_owners(blocks: list[Block]) -> None:
    """Name sample points that only the files together show to be several, as when each day's file has one."""
    rivals: dict[tuple[str, str], list[tuple[Block, int]]] = defaultdict(list)
    for block in blocks:
        for j, channel in enumerate(block.channels if block.owner else []):
            column = (channel.state_of or channel.name).removeprefix(block.prefix).strip()
            rivals[fold(block.owner.tag if block.owner else ""), fold(column)].append((block, j))
    for holders in rivals.values():
        names = short_names(block.owner for block, _ in holders if block.owner)
        for block, j in holders:
            if block.owner and len(prefix := names[block.owner]) > len(block.prefix):
                channel = block.channels[j]
                start = prefix if block.prefix else f"{prefix} "
                name, state_of = (n and start + n[len(block.prefix) :] for n in (channel.name, channel.state_of))
                block.channels[j] = replace(channel, name=name, state_of=state_of)


def _share_withdrawals(blocks: list[Block]) -> None:
    """A result that one file withdraws is left out of the others, which were exported while it still stood."""
    for holders in _holders(blocks).values():
        channels = [block.channels[j] for block, j in holders]
        standing, withdrawn = set(), [result for channel in channels for result in channel.withdrawn]
        if not withdrawn:
            continue
        times = [time for time, _ in withdrawn]
        at_those_times = [_results_at(channel, times) for channel in channels]
        for channel, own in zip(channels, at_those_times, strict=True):
            taken_back = {time for time, _ in channel.withdrawn}
            standing |= {result for result in own.values() if result[0] in taken_back}  # retests
        gone, blank = set(withdrawn) - standing, {time for time, value in withdrawn if np.isnan(value)}
        for (block, j), own in zip(holders, at_those_times, strict=True):
            rows = [
                row for row, result in own.items() if result in gone or (result[0] in blank and result not in standing)
            ]
            block.channels[j].values[rows] = np.nan
            block.channels[j] = replace(block.channels[j], withdrawn=tuple(sorted(gone)))


def _results_at(channel: Channel, times: list[int]) -> dict[int, tuple[int, float]]:
    """The time and value in each row that has one of these times."""
    rows = np.flatnonzero(np.isin(channel.times, times) & ~np.isnan(channel.values))
    return {int(row): (int(channel.times[row]), float(channel.values[row])) for row in rows}


def _spell_alike(blocks: list[Block]) -> None:
    """Give "Feed" in one file and "FEED" in the next one name, unless some file has both."""
    spellings: dict[str, str] = {}
    counts = [Counter(fold(channel.name) for channel in block.channels) for block in blocks]
    distinct = {name for count in counts for name in count if count[name] > 1}
    for block in blocks:
        for j, channel in enumerate(block.channels):
            if fold(channel.name) not in distinct:
                block.channels[j] = replace(channel, name=spellings.setdefault(fold(channel.name), channel.name))


def _name_apart(blocks: list[Block], notes: Notes) -> None:
    """Rename channels that share a name but not a meaning: "Value" in a file for each tag, or two lines' "speed"."""
    spans = {block: (int(block.times.min()), int(block.times.max())) for block in blocks}
    for name, holders in _holders(blocks).items():
        generic = named(words.VALUE, name) or re.fullmatch(r"column \d+", name)
        by_start = sorted(holders, key=lambda holder: spans[holder[0]])
        beside = [(a, b) for a, b in pairwise(by_start) if _overlap(spans[a[0]], spans[b[0]])]
        units = first_spellings(block.channels[j].unit for block, j in holders)
        apart_by_unit = not any(generic or _disagree(*a, *b) for a, b in beside)
        if not apart_by_unit:
            undated = [re.sub(r"[ _-]*\d{4}[-_]?\d\d([-_]?\d\d)?$", "", block.stem) for block, _ in holders]
            choices = (undated, [block.stem for block, _ in holders], [b.channels[j].table for b, j in holders])
            numbered = [f"{block.stem} {n}" for n, (block, _) in enumerate(holders, 1)]
            stems = next(
                (s for s in choices if all(s) and all(s[holders.index(a)] != s[holders.index(b)] for a, b in beside)),
                numbered,
            )
            renamed = [stem if named(words.VALUE, name) else f"{stem} {name}" for stem in stems]
            notes.add("Columns of one name and period but other values are named after their files or sheets", name)
        elif len(set(units.values())) > 1:
            renamed = [f"{name} [{units[b.channels[j].unit]}]" if b.channels[j].unit else name for b, j in holders]
            notes.add("Columns of one name in different units are kept apart", ", ".join(dict.fromkeys(renamed)))
        else:
            if generic and len(holders) == 1:
                block, j = holders[0]
                block.channels[j] = replace(block.channels[j], alias=block.stem)
            continue
        for (block, j), new in zip(holders, renamed, strict=True):
            channel = block.channels[j]
            state_of = channel.state_of and new[: len(new) - len(name)] + channel.state_of
            block.channels[j] = replace(
                channel, name=new, state_of=state_of, origin=channel.origin if apart_by_unit else ""
            )


def _overlap(a: tuple[int, int], b: tuple[int, int]) -> bool:
    return 2 * (min(a[1], b[1]) - max(a[0], b[0])) > min(a[1] - a[0], b[1] - b[0])


def _disagree(a: Block, i: int, b: Block, j: int) -> bool:
    """Whether two columns differ at most of their times. A few other values are corrections or replicates."""
    if a.known is not None or b.known is not None:
        return False
    _, in_a, in_b = np.intersect1d(a.times, b.times, return_indices=True)
    x, y = a.channels[i].values, b.channels[j].values
    different = np.abs(x[in_a] - y[in_b]) > 1e-3 * np.abs(x[in_a])
    return different.sum() >= max(10, min(np.isfinite(x).sum(), np.isfinite(y).sum()) / 2)


def _tables(blocks: list[Block]) -> list[list[Block]]:
    """Blocks with mostly the same columns, together. A name that two such tables have becomes a table of its own."""
    tables: list[list[Block]] = []
    homes: dict[str, list[int]] = defaultdict(list)
    for block in (block for block in blocks if block.channels):
        votes = Counter(home for channel in block.channels for home in homes[channel.name]).most_common(1)
        if votes and 2 * votes[0][1] > max(len(block.channels), len(tables[votes[0][0]][-1].channels)):
            home = votes[0][0]
        else:
            home = len(tables)
            tables.append([])
        tables[home].append(block)
        for channel in block.channels:
            if home not in homes[channel.name]:
                homes[channel.name].append(home)
    for name, holders in _holders(blocks).items():
        if len(homes[name]) > 1:
            tables.append([_taken_out(block, name) for block, _ in holders])
            tables[-1].sort(key=lambda block: not len(block.times))
    return [table for table in tables if any(block.channels for block in table)]


def _taken_out(block: Block, name: str) -> Block:
    channel = next(channel for channel in block.channels if channel.name == name)
    block.channels.remove(channel)
    rows = ~np.isnan(channel.values)
    known = None if block.known is None else block.known[rows]
    return Block(block.stem, block.times[rows], known, [replace(channel, values=channel.values[rows])])


def _join(blocks: list[Block], notes: Notes) -> list[Channel]:
    blocks = [block for block in blocks if block.channels]
    tables = list(dict.fromkeys(block.channels[0].table for block in blocks))
    if len(tables) > 1:
        notes.add("Joined tables that have the same tags", f"{tables[0]} and {len(tables) - 1} more", routine=True)
    blocks.sort(key=lambda block: int(block.times[0]) if len(block.times) else 0)
    times, known = _concatenate([block.times for block in blocks]), None
    if any(block.known is not None for block in blocks):
        known = _concatenate([np.full(len(b.times), NONE) if b.known is None else b.known for b in blocks])
    parts = [{channel.name: channel for channel in block.channels} for block in blocks]
    states = [{channel.state_of: channel for channel in block.channels if channel.state_of} for block in blocks]
    for block in blocks:
        block.channels = []
    models, columns = {}, {}
    for name in dict.fromkeys(name for part in parts for name in part):
        own = [part.pop(name, None) for part in parts]
        model = max(
            filter(None, own), key=lambda channel: (channel.known is not None, bool(channel.unit), len(channel.origin))
        )
        pieces = [
            channel.values if channel else _absent(model, siblings, len(block.times))
            for channel, siblings, block in zip(own, states, blocks, strict=True)
        ]
        collected = tuple(part for channel in filter(None, own) for part in channel.collected)
        models[name], columns[name] = replace(model, values=np.empty(0), collected=collected), _concatenate(pieces)
    times, known = in_order(times, known, columns, tables[0], notes)
    if known is not None:
        reported = [values for name, values in columns.items() if models[name].known is not None]
        known = _fill_reported(times, known, reported, tables[0], notes)
    return [
        replace(model, times=times, values=columns[name], known=None if model.known is None else known, table=tables[0])
        for name, model in models.items()
    ]


def _concatenate(arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _absent(channel: Channel, states: dict[str, Channel], rows: int) -> Floats:
    """A channel's values in a file that lacks it."""
    sibling = states.get(channel.state_of)
    return absent_state(sibling, channel.name).values if sibling else np.full(rows, np.nan)


def _fill_reported(times: Integers, known: Integers, columns: list[Floats], table: str, notes: Notes) -> Integers:
    """A result with no reported time, or one before its sample, is taken to be as late as the latest before it."""
    unknown = known == NONE
    if count := int(np.any([unknown & ~np.isnan(values) for values in columns], axis=0).sum()):
        decision = "Results with no reported time after their sample are taken to be as late as any before them"
        notes.add(decision, f"{count:,} in {table}")
    delays = np.where(unknown, 0, known - times)
    longest = np.maximum(np.maximum.accumulate(delays), delays[unknown.argmin()] if len(delays) else 0)
    return np.where(unknown, times + longest, known)

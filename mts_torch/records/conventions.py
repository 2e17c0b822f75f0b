"""What a fit settled about reading a plant's exports. A short export cannot show it, so the model keeps it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mts_torch.records.arrays import Floats
from mts_torch.records.channel import Channel, Filling
from mts_torch.records.decisions import Decision
from mts_torch.records.record import Record
from mts_torch.saved_keys import saved


@dataclass(frozen=True)
class TagConvention:
    """How one channel was read.

    Attributes:
        unit, origin, table, state_of, sentinels: As in `Channel`.
        filling: None for a tag whose values are taken as they stand.
        reported: Whether its table's reported times apply to it.
    """

    unit: str = saved("unit")
    origin: str = saved("origin")
    table: str = saved("table")
    state_of: str = saved("state_of")
    sentinels: list[float] = saved("sentinels")
    filling: Filling | None = saved("filling")
    reported: bool = saved("reported")

    @classmethod
    def of(cls, channel: Channel, filling: Filling | None, reported: bool) -> "TagConvention":
        sentinels = list(channel.sentinels)
        return cls(channel.unit, channel.origin, channel.table, channel.state_of, sentinels, filling, reported)

    def without_codes(self, values: Floats) -> Floats:
        """The values, with NaN for those that stand for none."""
        codes = np.isin(values, self.sentinels) if self.sentinels else None
        return np.where(codes, np.nan, values) if codes is not None and codes.any() else values


@dataclass(frozen=True)
class Conventions:
    """The reading options that carry over, the reader's decisions, and each channel's convention by its name.

    Attributes:
        knows_fillings: False for a model that was fitted before they were kept; each export then shows its own.
    """

    options: dict[str, Any] = saved("options")
    decisions: list[Decision] = saved("decisions")
    tags: dict[str, TagConvention] = saved("tags")
    knows_fillings: bool = saved("knows_fillings", default=True)

    @classmethod
    def of(cls, record: Record, lab_tags: list[str], unreported: Iterable[str] = ()) -> "Conventions":
        """Those of a training record.

        Args:
            lab_tags: The target, then the lab's other columns.
            unreported: The tags that are known at once, whatever reported times their table has.
        """
        fillings = {name: channel.filling for name, channel in record.channels.items()}
        for name in lab_tags[1:]:  # a list of results may come filled in a later export
            if (found := record.filling(name)).kind == "listed":
                fillings[name] = Filling("listed", found.spacing)
        fillings[lab_tags[0]], unreported = record.filling(lab_tags[0]), set(unreported)
        tags = {
            name: TagConvention.of(record.channels[name], fillings[name], name not in unreported) for name in record
        }
        return cls(record.provenance.options, record.provenance.decisions, tags)

"""The part that each member plays in the mixture. A role has at most one member."""

import re
from collections.abc import Mapping
from enum import StrEnum

from mts_torch.errors import InputError
from mts_torch.sensor.model.fuzzy_member import FuzzyMember
from mts_torch.sensor.model.members import Member


class Role(StrEnum):
    """The values are keys of the model file."""

    LAB = "lab"  # reads no tag; estimates fall back on it
    LINEAR = "linear"
    NONLINEAR = "nonlinear"  # also judges outliers and shifts in a fit
    PROFILE = "profile"
    FACTORS = "factors"  # reads all tags
    FUZZY = "fuzzy"
    ENSEMBLE = "ensemble"
    MODES = "modes"
    SISTER = "sister"
    RECENTRED_SISTER = "recentred_sister"

    @classmethod
    def network(cls, number: int) -> "Role":
        """There may be any number of networks, each in a role of its own."""
        return cls(f"network_{number}")

    @classmethod
    def _missing_(cls, value: object) -> "Role | None":
        if not (isinstance(value, str) and re.fullmatch(r"network_\d+", value)):
            return None
        role = str.__new__(cls, value)
        role._name_, role._value_ = value.upper(), value
        return role


Members = dict[Role, Member]


def fuzzy_member(members: Mapping[Role, Member]) -> FuzzyMember:
    """The unit's own fuzzy member, or else the one that it took from a sister unit."""
    member = members.get(Role.FUZZY, members.get(Role.SISTER))
    if not isinstance(member, FuzzyMember):
        raise InputError("That model has no fuzzy member. Fit it with --model auto or fuzzy, and without gain signs.")
    return member

"""Members that a new unit takes from a sister unit's sensor."""

import torch

from mts_torch.errors import InputError
from mts_torch.sensor.model.distillation import new_fuzzy_member
from mts_torch.sensor.model.fuzzy_member import FuzzyMember
from mts_torch.sensor.model.members import Member
from mts_torch.sensor.model.network_member import Factories, NetworkMember
from mts_torch.sensor.model.snapshot import MixtureSnapshot
from mts_torch.sensor.model.training_set import TrainingSet
from mts_torch.sensor.model.tuning import FIRST_STEPS, tuning
from mts_torch.training.stages import Plan


def lent_member(sister: MixtureSnapshot) -> FuzzyMember | NetworkMember:
    """Of her fuzzy member and her own networks, the one with most weight."""
    weights = dict(zip(sister.members.values(), sister.weights.tolist(), strict=True))
    networks = [member for member in weights if isinstance(member, NetworkMember) and member.sisters is None]
    offered: list[FuzzyMember | NetworkMember] = [*([sister.fuzzy_member()] if sister.has_rules else []), *networks]
    if not offered:
        raise InputError(
            "The reference has no fuzzy member and no network of its own. Fit it with --model auto, fuzzy, gru or tcn, "
            "and without gain signs."
        )
    return max(offered, key=weights.__getitem__)


def lent_factories(sister: MixtureSnapshot, model: str) -> Factories:
    """The factory of that member, unless the new unit's `model` already means one by that name."""
    member = lent_member(sister)
    return member.factories if isinstance(member, NetworkMember) and member.name != model else {}


@torch.no_grad()
def transferred(data: TrainingSet, sister: MixtureSnapshot, networks: Factories, *, recentred: bool) -> Plan[Member]:
    """The sister's network on this unit's tags. It has seen none of the results here, so its errors are honest.

    Args:
        recentred: Each tag is moved to the sister's mean, for a unit that runs at other levels or reads offset.
    """
    theirs, config, rows = lent_member(sister), data.config, data.tensors()
    name = "sister unit, recentred" if recentred else "sister unit"
    columns = {column: config.tags.index(sister.config.tags[column]) for column in theirs.tags}

    def excess(member: Member) -> torch.Tensor:
        return (member.feature_map()(rows.lag_features)[1] - rows.value).median()

    member: FuzzyMember | NetworkMember
    if isinstance(theirs, FuzzyMember):
        member = new_fuzzy_member(data, name, [own._replace(column=columns[own.column]) for own in theirs.averages])
        if recentred:
            member.levels = theirs.levels.to(data.device).clone()
        member.model.load_state_dict(theirs.model.state_dict())
        member.output[0] += config.std * excess(member)
    else:
        tags = list(columns.values())
        member = NetworkMember(name, tags, theirs.window_count, theirs.seed, networks, data.device, theirs.name)
        member.network.load_state_dict(theirs.network.state_dict())
        assert member.bridge is not None
        member.bridge.join(config, sister.config, [config.tags[tag] for tag in tags], recentred=recentred)
        member.bridge.offset -= excess(member)
    yield from tuning(data, [member], FIRST_STEPS)
    return member

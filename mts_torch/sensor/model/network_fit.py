"""Teaching a network member so that it can be judged on results that it has not seen.

A network can learn results by heart, and its teachers' fill carries them too. So it has two lessons: one from teachers
that lack the latest results, which then show its errors, and one from all.
"""

import copy
from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from mts_torch.errors import NetworkError
from mts_torch.numerics.spacing import spaced
from mts_torch.sensor.arrivals import Flags, Floats
from mts_torch.sensor.model.distillation import Teachers, teach
from mts_torch.sensor.model.members import Member
from mts_torch.sensor.model.network_member import Factories, NetworkMember
from mts_torch.sensor.model.roles import Members, Role
from mts_torch.sensor.model.training_set import TrainingSet
from mts_torch.sensor.model.tuning import FIRST_STEPS, tuning
from mts_torch.sensor.model.weights import member_weights
from mts_torch.training.ranks import Ranks
from mts_torch.training.stages import Plan

REFERENCE_ROWS = 3000
HELD_OUT_OF, MOST_HELD_OUT = 4, 60  # one result in so many; the weights have all but forgotten any earlier ones
HIDDEN = 1e8  # the outlier variance of a result that teaches nothing
JITTER = 0.3  # of a tag's usual change from one window to the next

Errors = tuple[Floats, Floats]  # for each stored result, the error as issued and its variance


class NetworkFit:
    """The lessons, which all of a sensor's networks share.

    Args:
        kernels, errors: The tuned kernel members, and theirs.
        grid: Lag features of a sample of the fast rows.
        judge: Gives any member's errors.
    """

    def __init__(
        self,
        data: TrainingSet,
        kernels: Members,
        errors: Mapping[Role, Errors],
        grid: Tensor,
        judge: Callable[[Member], Errors],
        seed: int,
        ranks: Ranks,
    ) -> None:
        self.data, self._kernels, self.judge, self.seed, self._ranks = data, kernels, judge, seed, ranks
        self._errors = np.stack([errors[role] for role in kernels], axis=2)  # (2, results, kernels)
        self._grid, labs = _jittered(grid, seed), data.labs.table
        self.held: Flags = np.arange(len(labs)) >= len(labs) - min(len(labs) // HELD_OUT_OF, MOST_HELD_OUT)
        self._hidden = data._replace(labs=copy.deepcopy(data.labs))
        self._hidden.labs.revise(
            value=labs.value * ~self.held, outlier_variance=np.where(self.held, HIDDEN, labs.outlier_variance)
        )
        self._blind: Teachers = []

    def untrained(self, name: str, networks: Factories) -> NetworkMember:
        """It reads the tags that its teachers do or, if they read none, all candidates."""
        config, device = self.data.config, self.data.device
        tags = sorted({tag for teacher, _ in self._weighted(self._errors[0]) for tag in teacher.tags})
        if not (tags := tags or config.candidates):
            raise NetworkError(name, "needs an input, and no tag can be one. Check --inputs and --exclude-tags.")
        member = NetworkMember(name, tags, config.basis.window_count, self.seed, networks, device)
        member.network.check(device)
        return member

    def train(self, member: NetworkMember) -> Plan[Floats]:
        """Gives the member's errors and their variances, (2, results)."""
        data = self.data
        self._blind = self._blind or (yield from self._blind_teachers())
        yield from teach(self._hidden, member, self._blind, self._grid, self.seed, self._ranks)
        unseen = self.judge(member)
        teachers = [(data.posterior(teacher), share) for teacher, share in self._weighted(self._errors[0])]
        yield from teach(data, member, teachers, self._grid, self.seed, self._ranks)
        return self.with_earlier(unseen)

    def with_earlier(self, unseen: Errors) -> Floats:
        """The errors on the held results. On the others it takes its best teacher's, and never smaller ones."""
        errors, variance = self._errors[:, :, self._weights(self._errors[0]).argmax()]
        ratio = max(np.square(unseen[0][self.held]).sum() / (np.square(errors[self.held]).sum() + 1e-12), 1)
        return np.where(self.held, unseen, (errors * np.sqrt(ratio), variance * ratio))

    @torch.no_grad()
    def _blind_teachers(self) -> Plan[Teachers]:
        """Weighed and tuned afresh, from their priors, without the held results."""
        teachers = copy.deepcopy(self._weighted(self._errors[0, ~self.held]))
        for teacher, _ in teachers:
            for parameter in teacher.parameters():
                parameter.zero_()
        yield from tuning(self._hidden, [teacher for teacher, _ in teachers], FIRST_STEPS)
        return [(self._hidden.posterior(teacher), share) for teacher, share in teachers]

    def _weights(self, errors: Floats) -> Floats:
        return member_weights(errors, list(self._kernels), self._kernels)

    def _weighted(self, errors: Floats) -> list[tuple[Member, float]]:
        """The kernel members to which these errors give weight."""
        shares = self._weights(errors).tolist()
        return [(kernel, share) for kernel, share in zip(self._kernels.values(), shares, strict=True) if share]


def _jittered(grid: Tensor, seed: int) -> Tensor:
    """Some rows, and others near them. Lags and tags move together, so the rows alone leave most slopes open."""
    rows = grid[spaced(len(grid), REFERENCE_ROWS, grid.device)]
    if not len(rows):
        return rows
    draws = torch.Generator().manual_seed(seed)
    noise = torch.randn(REFERENCE_ROWS, *rows.shape[1:], generator=draws, dtype=rows.dtype, device="cpu")
    around = rows[torch.arange(REFERENCE_ROWS, device=rows.device) * len(rows) // REFERENCE_ROWS]
    return torch.cat([rows, around + JITTER * rows.diff(dim=1).square().mean((0, 1)).sqrt() * noise.to(rows.device)])

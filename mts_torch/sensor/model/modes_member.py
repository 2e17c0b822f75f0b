"""The member with a model for each operating mode."""

import torch
from torch import Tensor

from mts_torch.numerics.module import Device
from mts_torch.sensor import sharing
from mts_torch.sensor.model.members import FeatureMap, WindowMember

LEAST_AGREEMENT = 0.9  # of the gate with the automaton
FEWEST_RESULTS = 5  # in a mode
OWN_FEATURES, FEWEST_BANDS = 250, 3
RIDGE = 0.01


class ModesMember(WindowMember):
    """A window member whose gains and offset differ by mode, about a model that all modes share.

    Each lag window is gated by the mode that its own readings show, so a switch reaches the estimate through the
    same dead time and lag as any other input. A mode with few results stays near the shared model.

    Args:
        modes: How many there are.

    Attributes:
        levels: Each mode's mean row, (modes, watched tags).
        loadings, thresholds: The gate is softmax(row @ loadings + thresholds).
        bands: For the offset and each tag, the averages over windows that a mode's own terms read, (1 + tags, bands,
            windows). With many tags or modes they are fewer than the windows, which bounds the cost.
    """

    kind = "modes"
    levels: Tensor
    loadings: Tensor
    thresholds: Tensor
    bands: Tensor

    def __init__(self, name: str, tags: list[int], window_count: int, modes: int, device: Device = None) -> None:
        super().__init__(name, tags, window_count, True, [0] * len(tags), device)
        self.modes = modes
        self.own_logits = self.new_parameter(1 + len(tags), 1)
        self.own_share = self.new_parameter(1)
        self.register_fitted("levels", "loadings", "thresholds", "bands")

    def family(self) -> None:
        return None

    def feature_grid(self, features: Tensor) -> Tensor:
        return features

    def feature_map(self) -> FeatureMap:
        zero, columns, bands = self.as_tensor([0.0]), self.columns, self.bands
        levels = torch.nn.functional.pad(self.levels[:, columns], (1, 0), value=-1).mT[:, None, :, None]
        loadings, thresholds = self.loadings.mT, self.thresholds.unsqueeze(1)

        def features(lag_features: Tensor) -> tuple[Tensor, Tensor]:
            # Rows go last, since modes and bands are too few to vectorise over.
            chances, chosen = (
                (loadings @ lag_features.permute(1, 2, 0) + thresholds).softmax(1),
                lag_features.index_select(2, columns),
            )
            readings = torch.nn.functional.pad(chosen.permute(2, 1, 0), (0, 0, 0, 0, 1, 0)).contiguous()
            own = bands @ ((readings.unsqueeze(2) - levels) * chances).flatten(2)
            return torch.cat([chosen.flatten(1), own.view(own.shape[:2].numel() * self.modes, -1).mT], 1), zero

        return features

    def feature_weights(self) -> tuple[Tensor, Tensor | None]:
        shared, nonlinear = super().feature_weights()
        share = (1.5 * self.own_share).sigmoid()
        priors = ((self.bands > 0) * self._profiles(shared).unsqueeze(1)).sum(2) * (1.5 * self.own_logits).exp()
        sizes = (priors / priors.sum()).flatten().repeat_interleave(self.modes)
        return torch.cat([shared * (1 - share), sizes * share]), nonlinear

    @torch.no_grad()
    def take_dynamics(self, teacher: WindowMember) -> None:
        """Start from a tuned member that reads these tags or more, and cut each tag's lag profile into bands.

        The variances start halfway from the priors: the teacher's explain the modes as drift, a local optimum.
        """
        places = [teacher.tags.index(tag) for tag in self.tags]
        self.scalars.copy_(teacher.scalars / 2)
        self.tag_logits.copy_(teacher.tag_logits[:, places])
        self.lag_logits.copy_(teacher.lag_logits[:, [0, 1, *(2 + place for place in places)]])
        count = max(OWN_FEATURES // ((1 + len(self.tags)) * self.modes), FEWEST_BANDS)
        profiles = self._profiles(super().feature_weights()[0]).sqrt()
        shares = profiles / profiles.sum(1, keepdim=True)
        numbers = torch.arange(min(count, self.window_count), device=self.device)
        band = (
            numbers.expand_as(shares)
            if count >= self.window_count
            else ((shares.cumsum(1) - shares / 2) * count).long()
        )
        bands = shares.unsqueeze(1) * (band.unsqueeze(1) == numbers.unsqueeze(1))
        self.bands = bands / bands.sum(2, keepdim=True).clamp_min(1e-12)

    def _profiles(self, shared: Tensor) -> Tensor:
        """The shared model's weights as (1 + tags, windows); the offset takes the lags of all tags together."""
        weights = shared.view(self.window_count, -1)
        return torch.cat([weights.sum(1, keepdim=True) / 3, weights], 1).mT

    def switching_tags(self) -> list[int]:
        """The tags that do most to tell the modes apart."""
        parts = ((self.levels - self.levels.mean(0)).mT * self.loadings).sum(1).abs()
        return (parts > 0.2 * parts.max()).nonzero()[:, 0].tolist()


def find_modes(rows: Tensor, lab_rows: Tensor, seed: int) -> tuple[Tensor, Tensor, Tensor] | None:
    """The levels, loadings and thresholds of the modes that the automaton finds in the levels of rows, (rows, tags).

    A late lab result needs the mode at its sample time, and a lag window the mode of long ago. A linear
    discriminant of the automaton's modes gives both from the windows alone.

    Returns:
        None unless one row can tell the modes apart, and two of them have lab results.
    """
    from mts_torch.automaton.identify.levels import operating_levels

    modes = sharing.shared()(operating_levels)(rows, seed)
    members = (modes.unsqueeze(1) == modes.unique()).to(rows.dtype)
    if members.shape[1] < 2:
        return None
    levels = (members / members.sum(0)).mT @ rows
    residuals = rows - members @ levels
    covariance = residuals.mT @ residuals / len(rows) + RIDGE * torch.diag(torch.ones_like(rows[0]))
    loadings = torch.linalg.solve(covariance, levels.mT)
    thresholds = -0.5 * (levels.mT * loadings).sum(0)
    gated, sampled = (torch.addmm(thresholds, some, loadings).argmax(1) for some in (rows, lab_rows))
    agreement = (gated == members.argmax(1)).to(rows.dtype).mean()
    told = agreement >= LEAST_AGREEMENT and (sampled.bincount() >= FEWEST_RESULTS).sum() >= 2
    return (levels, loadings, thresholds) if told else None

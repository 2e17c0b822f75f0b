"""Find the rows that do not belong with the rest, and the tags that make them odd."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self, cast

import torch
from torch import Tensor, nn

from mts_torch.cleaning.mahalanobis import Distances, block_distances, measure
from mts_torch.cleaning.mixture import completed_by_draws
from mts_torch.cleaning.rare_regimes import further_centres
from mts_torch.cleaning.regimes import Regimes, describe, shared_limits, tag_limits
from mts_torch.cleaning.trimming import metric, refined_centres, trimmed_centres
from mts_torch.cleaning.windows import training_rows
from mts_torch.errors import InputError
from mts_torch.numerics.checks import (
    as_gappy_rows,
    as_table,
    check_choice,
    check_count,
    check_sampled,
    check_seed,
    column_names,
    optional,
)
from mts_torch.numerics.column_groups import related_groups
from mts_torch.numerics.derivatives import not_differentiable
from mts_torch.numerics.fuzzy_c_means import FuzzyCMeans
from mts_torch.numerics.jobs import job
from mts_torch.numerics.module import Device, FittedModule
from mts_torch.numerics.precision import precise
from mts_torch.numerics.robust import trimmed_rms
from mts_torch.numerics.scaling import Scaler
from mts_torch.numerics.unmapped import unmapped

RECIPES = ("default", "paper")
TRAINING_ROWS, FEWEST_ROWS = 10_000, 5
FARTHEST = 1e6  # standard deviations; larger values count as this, so that their squares keep their precision
MOST_BLAMED = 5
GROUP_TAGS, ROWS_A_TAG = (24, 48), 25  # with fewer rows for its tags, a group's tight relations pass for chance
MOST_SEARCHES = 3  # new regimes sharpen the metric and the limits, which may show further ones


class Assessment(NamedTuple):
    """For each row: its score, the limit for that row, and its nearest regime."""

    score: Tensor
    limit: Tensor
    regime: Tensor


class Explanation(NamedTuple):
    """Shaped like x: the cells that make a row odd, and x with what the rest of the row suggests in their place."""

    blamed: Tensor
    expected: Tensor


class Denoiser(FittedModule):
    """Scores each row by its distance from the regimes that ordinary rows form. Rows may have gaps.

    Above 100 columns, each group of related ones is judged by itself, and a row is as odd as its oddest group.
    A group with values in fewer than five rows is not judged.

    Args:
        clusters: The number of fuzzy centres. By default as many as are clearly apart, and one more for each tight
            group beyond their limits, since a rare regime is not noise.
        recipe: "paper" runs plain fuzzy c-means, by default at the elbow, and flags every row that is farther from
            its centre than that cluster's rows are on average: about half of any table.
        seed: Of the starts.
        device: Where to compute.

    Attributes:
        shares: Each regime's share of the training rows.
    """

    scaled_centres: Tensor
    scaled_metric: Tensor
    scaled_covariance: Tensor
    medians: Tensor
    square_limits: Tensor
    tag_limits: Tensor
    shares: Tensor

    def __init__(
        self, clusters: int | None = None, *, recipe: str = "default", seed: int = 0, device: Device = None
    ) -> None:
        super().__init__(device)
        self.clusters = optional(check_count, "clusters", clusters)
        self.recipe, self.seed = check_choice("recipe", recipe, RECIPES), check_seed(seed)
        self.scaler = Scaler(device)
        self.register_fitted("scaled_centres", "scaled_metric", "scaled_covariance")
        self.register_fitted("medians", "square_limits", "tag_limits", "shares")
        self.names: list[str] | None = None
        self.groups: list[list[int]] = []  # of a wide table's columns, each with its own denoiser in `parts`
        self.parts = nn.ModuleList()

    @not_differentiable
    @job
    def fit(self, x: Any) -> Self:
        """Learn what is ordinary from x, (rows, columns), of which up to about a tenth may be noise."""
        names, x = column_names(x), as_table(self, x)
        check_sampled(x, "x", names)
        generator = torch.Generator("cpu").manual_seed(self.seed)
        x = x[training_rows(~x.isnan(), TRAINING_ROWS, generator)]
        if len(x) < (fewest := max(FEWEST_ROWS, self.clusters or 0)):
            raise InputError(
                f"There are {len(x)} rows with values, too few to tell what is odd. Give {fewest} or more."
            )
        scaler = Scaler(self.device).fit(x)
        if self.recipe == "default":
            scaler.mean = x.nanmedian(0).values
            scaler.std = trimmed_rms(x - scaler.mean) * (scaler.std > 0)
        size = min(max(len(x) // ROWS_A_TAG, GROUP_TAGS[0]), GROUP_TAGS[1])
        groups = related_groups(x, size) if self.recipe == "default" else []
        sampled = [group.tolist() for group in groups if (~x[:, group].isnan()).any(1).sum() >= fewest]
        self._set_groups(sampled if len(groups) > 1 else [])
        if self.groups:
            self._fit_parts(x, scaler)
        else:
            self._fit_whole(_standardise(scaler, x), generator)
        self.scaler, self.names = scaler, names
        return self

    def forward(self, x: Any) -> Tensor:
        """The scores of x, (..., columns), as (...). Differentiable in x."""
        return self.assess(x).score

    def score(self, x: Any) -> Tensor:
        """Each row's distance from the nearest regime, in standard deviations. High is odd. No row affects another."""
        return self(x)

    @precise
    def flag(self, x: Any) -> Tensor:
        """Whether each row's score is above its limit."""
        score, limit, _ = self.assess(x)
        return score > limit

    @job
    def assess(self, x: Any) -> Assessment:
        """Scores and limits together. A limit is higher near a wide regime, and lower if one tag makes the score."""

        def assessed(x: Tensor) -> tuple[Tensor, ...]:
            found = self._assess_parts(x) if self.groups else self._assess(_standardise(self.scaler, x))
            return tuple(part.view(x.shape[:-1]) for part in found)

        return Assessment(*unmapped(assessed, self._rows(x)))

    @not_differentiable
    @job
    def explain(self, x: Any) -> Explanation:
        """Blame a flagged row's largest contributor, then the next, until the rest is ordinary or five are blamed."""
        x = self._rows(x).detach()
        if self.groups:
            whole = Explanation(torch.zeros_like(x, dtype=torch.bool), x.clone())
            for group, part in self._grouped():
                whole.blamed[..., group], whole.expected[..., group] = part.explain(x[..., group])
            return whole
        z = _standardise(self.scaler, x)
        score, limit, _ = self._assess(z)
        flagged = rows = ((score > limit) & ~z.isnan().all(1)).nonzero()[:, 0]
        blamed, expected = torch.zeros_like(z, dtype=torch.bool), x.reshape(z.shape).clone()
        for _ in range(MOST_BLAMED):
            contributions = measure(z[rows], self.scaled_centres, self.scaled_metric).contributions
            tags = contributions.masked_fill(z[rows].isnan(), -1).argmax(1)
            blamed[rows, tags], z[rows, tags] = True, torch.nan
            score, limit, _ = self._assess(z[rows])
            rows = rows[(score > limit) & ~z[rows].isnan().all(1)]
        suggested = self.scaler.inverse(measure(z[flagged], self.scaled_centres, self.scaled_covariance).completed)
        expected[flagged] = torch.where(blamed[flagged], suggested, expected[flagged])
        return Explanation(blamed.view(x.shape), expected.view(x.shape))

    @property
    def centres(self) -> Tensor:
        """(regimes, columns), in the units of x."""
        return self.scaler.inverse(self.scaled_centres)

    @property
    def limit(self) -> Tensor:
        """The limit of the score around the largest regime."""
        return (self.square_limits + self._width_penalties())[self.shares.argmax()].sqrt()

    def get_extra_state(self) -> dict[str, Any]:
        return {"names": self.names} | ({"groups": self.groups} if self.groups else {})

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.names = state["names"]
        self._set_groups(state.get("groups", []))

    def _fit_whole(self, z: Tensor, generator: torch.Generator) -> None:
        completed = completed_by_draws(z, generator)
        find = self._paper_regimes if self.recipe == "paper" else self._trimmed_regimes
        regimes, self.scaled_metric = find(z, completed, generator)
        self.scaled_centres, self.medians, self.square_limits, self.shares = regimes
        distances = measure(z, self.scaled_centres, self.scaled_metric)
        contributions = distances.contributions.masked_fill(z.isnan(), torch.nan)
        self.tag_limits = tag_limits(contributions, distances.nearest, regimes)
        score, limit, regime = self._score(distances)
        # Unshrunk, for the values that `explain` expects.
        residuals = (completed - self.scaled_centres[regime])[score <= limit]
        self.scaled_covariance = (residuals.T @ residuals + self.scaled_metric) / (len(residuals) + 1)

    def _fit_parts(self, x: Tensor, scaler: Scaler) -> None:
        for group, part in self._grouped():
            part.fit(x[:, group])
            part.square_limits, part.tag_limits = shared_limits(
                part.medians, part.square_limits, part.tag_limits, len(self.groups)
            )
        group, leader = self._leader()
        regime, z = leader.assess(x[:, group]).regime, _standardise(scaler, x)
        members = (z[regime == place] for place in range(len(leader.shares)))
        centres = [rows.nanmedian(0).values if len(rows) else torch.zeros_like(z[0]) for rows in members]
        self.scaled_centres = torch.stack(centres).nan_to_num()
        self.medians, self.square_limits, self.shares = leader.medians, leader.square_limits, leader.shares

    def _set_groups(self, groups: list[list[int]]) -> None:
        self.groups, self.parts = groups, nn.ModuleList(Denoiser(**self.config(), device=self.device) for _ in groups)

    def _grouped(self) -> list[tuple[list[int], "Denoiser"]]:
        return list(zip(self.groups, cast("Iterable[Denoiser]", self.parts), strict=True))

    def _leader(self) -> tuple[list[int], "Denoiser"]:
        """The group whose regimes stand for the table's: the one that divides the rows most."""
        return max(self._grouped(), key=lambda pair: float(torch.special.entr(pair[1].shares).sum()))

    def _assess_parts(self, x: Tensor) -> Assessment:
        found = [part._assess(_standardise(part.scaler, x[..., group])) for group, part in self._grouped()]
        scores, limits, regimes = map(torch.stack, zip(*found, strict=True))
        oddest = (scores / limits).argmax(0, keepdim=True)
        regime = regimes[self.groups.index(self._leader()[0])]
        return Assessment(scores.gather(0, oddest)[0], limits.gather(0, oddest)[0], regime)

    def _trimmed_regimes(self, z: Tensor, completed: Tensor, generator: torch.Generator) -> tuple[Regimes, Tensor]:
        centres = trimmed_centres(completed, self.clusters, generator)
        for searches in range(0 if self.clusters else MOST_SEARCHES, -1, -1):
            centres = centres if self.clusters else refined_centres(completed, centres, generator)
            covariance = metric(completed, centres)
            regimes = describe(measure(z, centres, covariance).squares, centres)
            if not searches or not len(further := further_centres(completed, regimes, covariance)):
                break
            centres = torch.cat([regimes.centres, further])
        return regimes, covariance

    def _paper_regimes(self, z: Tensor, completed: Tensor, generator: torch.Generator) -> tuple[Regimes, Tensor]:
        fuzzy = FuzzyCMeans(self.clusters or "auto", recipe="paper", seed=self.seed, device=self.device).fit(completed)
        covariance = torch.diag(torch.ones_like(z[0]))
        squares = measure(z, fuzzy.centres, covariance).squares
        return describe(squares, fuzzy.centres, mean_rule=True), covariance

    def _rows(self, x: Any) -> Tensor:
        return as_gappy_rows(self, x, self.scaler.mean, self.names)

    def _width_penalties(self) -> Tensor:
        """What each regime's width adds to a square: a diffuse group's middle is less ordinary than a tight one's."""
        return (self.medians - self.medians[self.shares.argmax()]).clamp_min(0) * (self.recipe == "default")

    def _assess(self, z: Tensor) -> Assessment:
        parts = [self._score(distances) for distances in block_distances(z, self.scaled_centres, self.scaled_metric)]
        return Assessment(*map(torch.cat, zip(*parts, strict=True)))

    def _score(self, distances: Distances) -> Assessment:
        square = (distances.squares + self._width_penalties().unsqueeze(1)).amin(0)
        beyond = distances.squares - self.square_limits.unsqueeze(1)
        if self.recipe == "paper":
            excess = beyond.gather(0, distances.nearest.unsqueeze(0))[0]
        else:
            # Any regime's limit may hold a row, since a wide regime's edge can be nearer to another's centre.
            by_tag = distances.contributions - self.tag_limits[distances.nearest]
            excess = torch.maximum(beyond.amin(0), by_tag.amax(1))
        return Assessment(square.clamp_min(1e-300).sqrt(), (square - excess).sqrt(), distances.nearest)


def _standardise(scaler: Scaler, x: Tensor) -> Tensor:
    """As (rows, columns). A constant column is 0 even in its gaps."""
    return scaler(x).reshape(-1, x.shape[-1]).clamp_(-FARTHEST, FARTHEST).masked_fill_(scaler.std == 0, 0)

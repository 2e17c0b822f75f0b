"""Fuzzy c-means (Bezdek 1981)."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from mts_torch.errors import InputError
from mts_torch.numerics.checks import (
    as_rows,
    as_table,
    check_choice,
    check_count,
    check_positive,
    check_seed,
    column_names,
    complete_rows,
)
from mts_torch.numerics.distances import squared_distances
from mts_torch.numerics.fuzzy_rounds import Rounds, fuzzy_c_means, memberships
from mts_torch.numerics.jobs import job
from mts_torch.numerics.k_means import ROUNDS, elbow, k_means, k_means_counts
from mts_torch.numerics.module import Device, FittedModule
from mts_torch.numerics.scaling import Scaler

# The fuzziness values that each recipe tries, until one keeps the centres apart.
RECIPES = {"default": (2.0, 1.5, 1.25, 1.1, 1.03), "paper": (2.0,)}
MERGED_SHARE = 0.5  # of the least distance between the k-means centres
ROUNDS_A_LOOK, SAMPLE_ROUNDS_A_LOOK = 10, 2  # between looks for merged centres
START_ROWS = 5000  # a longer table is started, and its fuzziness chosen, on a sample
SAMPLE_ROWS, SAMPLE_ROWS_A_CLUSTER = 1000, 50
SAMPLE_K_MEANS_ROUNDS = 3  # separate clusters have settled by then, and others never do
STARTS = 4
MOST_CLUSTERS = 12  # that "auto" tries
SINGLE_TOL = 1e-4  # the least move that float32 rounds are trusted to resolve


class FuzzyCMeans(FittedModule):
    """Fuzzy clusters of standardised columns, from the best of several k-means starts.

    With many columns the usual fuzziness of 2 pulls the centres together at the mean, so the default recipe lowers it
    until they stay apart.

    Args:
        clusters: The number of centres. Given a list of numbers, or "auto" for 1 to 12, the one at the elbow of the
            k-means cost.
        max_iter: The most rounds.
        tol: The move of a centre, in standard deviations, below which it stops.
        fuzziness: Fixes the exponent m > 1.
        weights: One for each column, in d^2 = sum of w (x - v)^2. By default 1 / variance.
        restarts: Further starts are run to the end, as one batch, and the one of least fuzzy cost is kept.
        recipe: "paper" keeps m = 2.
        seed: Of the starts.
        device: Where to compute.

    Attributes:
        centres: (clusters, columns), in the units of x.
        exponent: The fuzziness that was used.
        converged: Whether the centres settled within `max_iter` rounds.
    """

    centres: Tensor
    exponent: float
    converged: bool

    def __init__(
        self,
        clusters: int | str | Sequence[int],
        max_iter: int = 300,
        tol: float = 1e-5,
        *,
        fuzziness: float | None = None,
        weights: Sequence[float] | None = None,
        restarts: int = 1,
        recipe: str = "default",
        seed: int = 0,
        device: Device = None,
    ) -> None:
        super().__init__(device)
        self.clusters, self.max_iter = check_clusters(clusters), check_count("max_iter", max_iter)
        self.tol = 0.0 if tol == 0 else check_positive("tol", tol)
        self.fuzziness = None if fuzziness is None else check_positive("fuzziness", fuzziness, above=1)
        self.weights = None if weights is None else self._check_weights(weights)
        self.restarts = check_count("restarts", restarts)
        self.recipe, self.seed = check_choice("recipe", recipe, RECIPES), check_seed(seed)
        self.names: list[str] | None = None
        self.scaler = Scaler(device)
        self.register_fitted("centres")
        self.exponent, self.converged = 2.0, False

    @job
    def fit(self, x: Any) -> Self:
        """Find the centres of x, (rows, columns). Rows with a missing value are left out."""
        names, x = column_names(x), as_table(self, x)
        x = x[complete_rows(x)] if x.sum().isnan() else x
        scaler = self._scaler(x)
        z, generator = scaler(x), torch.Generator("cpu").manual_seed(self.seed)
        sample, start = self._start(z, generator)
        exponent, centres, converged = self._keep_apart(sample, start, whole=len(sample) == len(z))
        if len(sample) < len(z) or self.restarts > 1:
            if self.restarts > 1:
                others = k_means(sample, len(start), generator=generator, restarts=self.restarts - 1)
                start = torch.cat([start.unsqueeze(0), others])
            centres, converged = self._settle(z, start, exponent)
        self.scaler, self.centres, self.exponent, self.converged = scaler, scaler.inverse(centres), exponent, converged
        self.names = names
        return self

    @job
    def forward(self, x: Any) -> Tensor:
        """The memberships of x, (..., columns), as (..., clusters). Differentiable in x."""
        x = as_rows(self, x, self.scaler.mean, self.names)
        shares = memberships(self.scaler(x).reshape(-1, x.shape[-1]), self.scaler(self.centres), self.exponent)
        return shares.reshape(*x.shape[:-1], len(self.centres))

    def get_extra_state(self) -> dict[str, Any]:
        return {"exponent": self.exponent, "converged": self.converged, "names": self.names}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.exponent, self.converged, self.names = state["exponent"], state["converged"], state["names"]

    def _check_weights(self, weights: Any) -> list[float]:
        return [check_positive("each of weights", weight) for weight in self.as_tensor(weights).flatten().tolist()]

    def _scaler(self, x: Tensor) -> Scaler:
        scaler = Scaler(self.device).fit(x)
        if self.weights is not None:
            if len(self.weights) != x.shape[1]:
                raise InputError(f"There are {len(self.weights)} weights for {x.shape[1]} columns. Give one for each.")
            # Only their ratios matter, so they are scaled to keep `tol` in standard deviations.
            weights = x.new_tensor(self.weights)
            scaler.std = ((weights * scaler.std.square()).mean() / weights).sqrt() * (scaler.std > 0)
        return scaler

    def _start(self, z: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """The rows that were searched, and their best k-means centres."""
        counts = self.clusters if isinstance(self.clusters, list) else [self.clusters]
        counts = list(range(1, MOST_CLUSTERS + 1)) if counts == ["auto"] else counts
        size = SAMPLE_ROWS + SAMPLE_ROWS_A_CLUSTER * max(counts)
        if len(z) <= max(START_ROWS, size):
            sample = z[torch.randperm(len(z), generator=generator, device="cpu").to(z.device)]
        else:
            sample = z[torch.randint(len(z), (size,), generator=generator, device="cpu").to(z.device)]
        for rows in (sample, z):
            iterations = ROUNDS if len(rows) == len(z) else SAMPLE_K_MEANS_ROUNDS
            found = k_means_counts(rows, counts, generator=generator, restarts=STARTS, iterations=iterations)
            best = elbow(counts, found.costs)
            start = found.centres[best, : counts[best]]
            if _least_gap(start) > 1e-9:
                return rows, start
        raise InputError(f"x has fewer than {len(start)} distinct rows. Ask for fewer clusters.")

    def _keep_apart(self, z: Tensor, start: Tensor, whole: bool) -> tuple[float, Tensor, bool]:
        """The first fuzziness that does not merge centres. Unless z is the `whole` table, the last is not run."""
        exponents = (self.fuzziness,) if self.fuzziness else RECIPES[self.recipe]
        rounds = Rounds(z, len(start), None if whole else torch.float32)
        tol, look = (self.tol, ROUNDS_A_LOOK) if whole else (max(self.tol, 10 * SINGLE_TOL), SAMPLE_ROUNDS_A_LOOK)
        for exponent in exponents:
            centres, converged, merged, last = start, False, False, exponent == exponents[-1]
            for done in range(0, self.max_iter if whole or not last else 0, look):
                more = min(look, self.max_iter - done)
                centres, _, converged = rounds.run(centres, fuzziness=exponent, max_iter=more, tol=tol)
                merged = not last and _least_gap(centres) < MERGED_SHARE * _least_gap(start)
                if converged or merged:
                    break
            if not merged:
                break
        return exponent, centres, converged

    def _settle(self, z: Tensor, starts: Tensor, exponent: float) -> tuple[Tensor, bool]:
        """Rounds on every row: in float32 while the centres move far, then in float64."""
        rounds, tol = Rounds(z, starts.shape[:-1].numel(), torch.float32), self.tol and max(self.tol, SINGLE_TOL)
        centres, done, _ = rounds.run(starts, fuzziness=exponent, max_iter=self.max_iter, tol=tol)
        converged = False
        if done < self.max_iter:
            left = self.max_iter - done
            centres, converged = fuzzy_c_means(z, centres, fuzziness=exponent, max_iter=left, tol=self.tol)
        if centres.ndim == 3:
            costs = [
                (memberships(z, each, exponent) ** exponent * squared_distances(z, each)).sum() for each in centres
            ]
            centres = centres[torch.stack(costs).argmin()]
        return centres, converged


def check_clusters(clusters: Any) -> Any:
    """A number of clusters, a rising list of them, or "auto"."""
    if isinstance(clusters, str):
        return check_choice("clusters", clusters, ["auto"])
    if isinstance(clusters, Sequence) and clusters:
        return sorted({check_count("each of clusters", count) for count in clusters})
    return check_count("clusters", clusters)


def _least_gap(centres: Tensor) -> float:
    return float(torch.pdist(centres).min()) if len(centres) > 1 else torch.inf

"""Fuzzy c-means (Bezdek 1981)."""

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
from mts_torch.numerics.k_means import k_means
from mts_torch.numerics.module import Device, FittedModule
from mts_torch.numerics.scaling import Scaler

# The fuzziness values that each recipe tries, until one keeps the centres apart.
RECIPES = {"default": (2.0, 1.5, 1.25, 1.1, 1.03), "paper": (2.0,)}
MERGED_SHARE = 0.5  # of the least distance between the k-means centres
ROUNDS_A_LOOK = 10  # between looks for merged centres
START_ROWS = 5000
STARTS = 4


def memberships(x: Tensor, centres: Tensor, fuzziness: float = 2.0) -> Tensor:
    """Each cluster's share of each row, (..., rows, clusters). Crisp, with a finite gradient, on a centre."""
    return _shares(squared_distances(centres, x), fuzziness).mT


def fuzzy_c_means(x: Tensor, centres: Tensor, *, fuzziness: float, max_iter: int, tol: float) -> tuple[Tensor, bool]:
    """Alternate memberships and centres until no coordinate of a centre moves by `tol`.

    Args:
        x: (..., rows, columns), centred.
        centres: The starts, (..., clusters, columns).
        fuzziness: The exponent m > 1.
        max_iter: The most rounds.
        tol: In the units of x.

    Returns:
        The centres, and whether they converged.
    """
    for _ in range(max_iter):
        weights = _shares(squared_distances(centres, x), fuzziness) ** fuzziness
        previous, centres = centres, weights @ x / weights.sum(-1, keepdim=True)
        if (centres - previous).abs().max() < tol:
            return centres, True
    return centres, False


def _shares(squares: Tensor, fuzziness: float) -> Tensor:
    """Memberships as (..., clusters, rows), the layout in which sums over clusters vectorise."""
    squares = squares.clamp_min(1e-18)
    closeness = (squares.detach().amin(-2, keepdim=True) / squares) ** (1 / (fuzziness - 1))
    return closeness / closeness.sum(-2, keepdim=True)


def _least_gap(centres: Tensor) -> float:
    return float(torch.pdist(centres).min()) if len(centres) > 1 else torch.inf


class FuzzyCMeans(FittedModule):
    """Fuzzy clusters of standardised columns, from the best of several k-means starts.

    With many columns the usual fuzziness of 2 pulls the centres together at the mean, so the default recipe lowers it
    until they stay apart.

    Args:
        clusters: The number of centres.
        max_iter: The most rounds.
        tol: The move of a centre, in standard deviations, below which it stops.
        fuzziness: Fixes the exponent m > 1.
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
        clusters: int,
        max_iter: int = 300,
        tol: float = 1e-5,
        *,
        fuzziness: float | None = None,
        recipe: str = "default",
        seed: int = 0,
        device: Device = None,
    ) -> None:
        super().__init__(device)
        self.clusters, self.max_iter = check_count("clusters", clusters), check_count("max_iter", max_iter)
        self.tol = 0.0 if tol == 0 else check_positive("tol", tol)
        self.fuzziness = None if fuzziness is None else check_positive("fuzziness", fuzziness, above=1)
        self.recipe, self.seed = check_choice("recipe", recipe, RECIPES), check_seed(seed)
        self.names: list[str] | None = None
        self.scaler = Scaler(device)
        self.register_fitted("centres")
        self.exponent, self.converged = 2.0, False

    def fit(self, x: Any) -> Self:
        """Find the centres of x, (rows, columns). Rows with a missing value are left out."""
        names, x = column_names(x), as_table(self, x)
        x = x[complete_rows(x)]
        scaler = Scaler(self.device).fit(x)
        z = scaler(x)
        start = self._start(z)
        exponents = (self.fuzziness,) if self.fuzziness else RECIPES[self.recipe]
        for exponent in exponents:
            centres, converged, merged = start, False, False
            for done in range(0, self.max_iter, ROUNDS_A_LOOK):
                rounds = min(ROUNDS_A_LOOK, self.max_iter - done)
                centres, converged = fuzzy_c_means(z, centres, fuzziness=exponent, max_iter=rounds, tol=self.tol)
                merged = exponent != exponents[-1] and _least_gap(centres) < MERGED_SHARE * _least_gap(start)
                if converged or merged:
                    break
            if not merged:
                break
        self.scaler, self.centres, self.exponent, self.converged = scaler, scaler.inverse(centres), exponent, converged
        self.names = names
        return self

    def forward(self, x: Any) -> Tensor:
        """The memberships of x, (..., columns), as (..., clusters). Differentiable in x."""
        x = as_rows(self, x, self.scaler.mean, self.names)
        shares = memberships(self.scaler(x).reshape(-1, x.shape[-1]), self.scaler(self.centres), self.exponent)
        return shares.reshape(*x.shape[:-1], self.clusters)

    def get_extra_state(self) -> dict[str, Any]:
        return {"exponent": self.exponent, "converged": self.converged, "names": self.names}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.exponent, self.converged, self.names = state["exponent"], state["converged"], state["names"]

    def _start(self, z: Tensor) -> Tensor:
        generator = torch.Generator("cpu").manual_seed(self.seed)
        sample = z[torch.randperm(len(z), generator=generator, device="cpu")[:START_ROWS].to(z.device)]
        for rows in (sample, z):
            starts = k_means(rows, self.clusters, generator=generator, restarts=STARTS)
            # Rounded, so that restarts which found the same clusters tie whatever the units.
            start = starts[squared_distances(starts, rows).amin(-2).mean(-1).round(decimals=9).argmin()]
            if _least_gap(start) > 1e-9:
                return start
        raise InputError(f"x has fewer than {self.clusters} distinct rows. Ask for fewer clusters.")

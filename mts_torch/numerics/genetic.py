"""A real-coded genetic search whose mutations follow either logistic maps or uniform draws."""

from collections.abc import Callable

import torch
from torch import Tensor

CROSSOVER, MUTATION = 0.8, 0.1
PATIENCE = 20  # generations in which the best must gain `tol`


def logistic_step(streams: Tensor, fresh: Tensor) -> Tensor:
    """z <- 4 z (1 - z). A stream that lands where the map is or will be fixed starts again from `fresh`."""
    following = 4 * streams * (1 - streams)
    return torch.where((4 * following).frac() == 0, fresh, following)


def genetic_search(
    fitness: Callable[[Tensor], Tensor],
    genes: int,
    *,
    chaotic: bool,
    generator: torch.Generator,
    device: torch.device,
    population: int = 50,
    generations: int = 120,
    tol: float = 1e-6,
) -> tuple[Tensor, list[float]]:
    """Maximise over the unit cube by tournaments, blending and a fading disturbance. The best always survives.

    Args:
        fitness: Maps (population, genes) in float64 to (population,).
        genes: The number of dimensions.
        chaotic: Start and disturb with a logistic map for each gene of each candidate.
        generator: A CPU generator.
        device: Where the candidates live.
        population: Candidates in a generation.
        generations: The most generations.
        tol: The gain below which it stops.

    Returns:
        The best genes, and the best fitness of each generation.
    """

    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator, dtype=torch.float64, device="cpu").to(device)

    def disturbance(streams: Tensor) -> Tensor:
        fresh = uniform(population, genes)
        return logistic_step(streams, 0.01 + 0.98 * fresh) if chaotic else fresh

    candidates = streams = disturbance(0.01 + 0.98 * uniform(population, genes))
    history: list[float] = []
    for generation in range(generations):
        scores = fitness(candidates).nan_to_num(-torch.inf)
        best = candidates[scores.argmax()]
        history.append(float(scores.max()))
        if generation >= PATIENCE and history[-1] - history[-1 - PATIENCE] < tol:
            break
        one, other = (uniform(2, 2, population) * population).long()
        mother, father = candidates[torch.where(scores[one] >= scores[other], one, other)]
        candidates = mother.lerp(father, uniform(population, genes) * (uniform(population, 1) < CROSSOVER))
        streams, strength = disturbance(streams), 1 - (generation / (generation + 1)) ** 10
        candidates = torch.where(uniform(population, genes) < MUTATION, candidates.lerp(streams, strength), candidates)
        candidates[0] = best
    return best, history

"""Tables of very many tags, which are independent, driven by a few factors, or related in small groups."""

import numpy as np
from numpy.typing import NDArray

KINDS = ("independent", "factors", "groups")
FACTORS, GROUP_TAGS = 6, 8


def wide_table(
    kind: str, rows: int, tags: int, *, noise: float = 0.1, persistence: float = 0.9, seed: int = 0
) -> NDArray[np.float64]:
    """(rows, tags), each a mix of autoregressive causes with variance 1, and white noise. Related tags lie anywhere."""
    random = np.random.default_rng(seed)
    count = {"independent": tags, "factors": FACTORS, "groups": 2 * -(-tags // GROUP_TAGS)}[kind]
    causes = random.normal(size=(rows, count))
    for row in range(1, rows):
        causes[row] = persistence * causes[row - 1] + np.sqrt(1 - persistence**2) * causes[row]
    if kind == "factors":
        loadings = random.normal(size=(count, tags))
        causes = causes @ (loadings / np.linalg.norm(loadings, axis=0))
    elif kind == "groups":
        first, angles = 2 * (random.permutation(tags) // GROUP_TAGS), random.uniform(0, np.pi / 2, tags)
        causes = causes[:, first] * np.cos(angles) + causes[:, first + 1] * np.sin(angles)
    return causes + noise * random.normal(size=(rows, tags))

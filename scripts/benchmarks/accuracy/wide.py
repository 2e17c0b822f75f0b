"""Records with many tags: what the member that reads them all gains, and what 200 idle ones cost."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from unittest.mock import patch

from benchmarks.harness.cases import Case, estimate, halved, load_cases, score
from benchmarks.harness.tables import stream
from mts_torch.simulate.wide import curved_causes, spectrometer, weak_causes, with_idle_tags


def error(case: Case) -> float:
    return score(estimate(case), case.plant.truth)["rmse"]


def many_tags(cases: Path, *, on: Sequence[str] = ("spectra", "boiler", "tennessee")) -> None:
    """RMSE with the member that reads all tags, over that without it."""

    def row(name: str, case: Case) -> dict[str, object]:
        with patch("mts_torch.sensor.model.pool._takes_all", lambda _: False):
            without = error(case)
        return {"record": name, "tags": case.plant.sensors.shape[1], "ratio": error(case) / without}

    simulated = {
        "spectrometer": spectrometer(),
        "spectrometer, 700 tags": spectrometer(tags=700),
        "weak causes": weak_causes(),
        "weak causes, 200 tags": weak_causes(800, 200),
    }
    stream(
        row(*pair) for pair in (*((name, halved(plant)) for name, plant in simulated.items()), *load_cases(cases, on))
    )


def idle_tags(
    cases: Path, *, on: Sequence[str] = ("reactor", "evaporator", "debutanizer", "tennessee"), seed: int = 0
) -> None:
    """RMSE with 200 more tags of noise, slow wandering and random walks, over that without them."""

    def records() -> Iterator[tuple[str, Case]]:
        yield from (
            (f"{tags} curved causes", halved(curved_causes(tags=tags, seed=seed + tags))) for tags in (6, 8, 10)
        )
        yield from load_cases(cases, on)

    stream(
        {"record": name, "ratio": error(case._replace(plant=with_idle_tags(case.plant, seed=seed))) / error(case)}
        for name, case in records()
    )

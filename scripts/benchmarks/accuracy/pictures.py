"""The soft sensor's pictures in the README and the manual."""

from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes

from benchmarks.harness.cases import Case, estimate, load_case
from benchmarks.harness.figures import BLACK, BLUE, GREY, IMAGES, ORANGE, YELLOW, picture
from mts_torch.simulate.reactor import reactor

SHOWN_DAYS = 7


def draw_estimates(axes: Axes, estimates: pd.DataFrame, lab: pd.Series) -> None:
    times = estimates.index
    axes.fill_between(times, estimates["lower"], estimates["upper"], color=BLUE, alpha=0.18, lw=0, label="90% interval")
    axes.plot(estimates["estimate"], color=BLUE, label="estimate")
    axes.plot(lab[times[0] : times[-1]], "o", color=BLACK, markersize=5, label="lab result, at its sample time")
    axes.set_xlim(times[0], times[-1])


def turbine(cases: Path, *, out: Path = IMAGES) -> None:
    """The first days after the split, so that nobody has picked a flattering stretch."""
    plant, split = case = load_case(cases / "turbine_nox")
    shown = estimate(case)[: split + pd.Timedelta(days=SHOWN_DAYS)]
    with picture(out / "turbine-nox.png") as (axes,):
        truth = plant.truth[split : shown.index[-1]]
        axes.plot(truth, color=GREY, label="measured, but hidden from the soft sensor")
        draw_estimates(axes, shown, plant.lab[plant.target])
        axes.set(title="NOx of a gas turbine, estimated between lab results", ylabel="NOx, mg/m³")
        # The source has no dates.
        axes.set_xticks(pd.date_range(split, periods=SHOWN_DAYS + 1), map(str, range(SHOWN_DAYS + 1)))
        axes.set_xlabel("days after the end of training")


def mishaps(*, out: Path = IMAGES) -> None:
    """The simulated reactor through a failed tag, a mistyped result and a shutdown."""
    plant = reactor(days=24)
    tags, lab, split = plant.sensors, plant.lab[plant.target], pd.Timestamp("2024-01-20")
    tags.loc["2024-01-20 16:00":"2024-01-21 04:00", "reactor_temperature"] = None
    plant.lab.loc[lab["2024-01-21 18:00":].index[0]] += 4
    tags.loc["2024-01-22 20:00":"2024-01-23 02:00"] = 0.0
    shown = estimate(Case(plant, split))[:"2024-01-23"]
    with picture(out / "soft-sensor.png") as (axes,):
        axes.plot(plant.truth[split : shown.index[-1]], color=GREY, label="true value")
        draw_estimates(axes, shown, plant.lab[plant.target])
        for status, colour in {"uncertain": YELLOW, "bad": ORANGE}.items():
            band = {"transform": axes.get_xaxis_transform(), "color": colour, "lw": 0, "label": f"status {status}"}
            axes.fill_between(shown.index, 0, 0.04, where=shown["status"] == status, **band)
        axes.set(title="A failed tag, a mistyped lab result and a shutdown", ylabel="unconverted feed, %")
    print(shown.loc[shown["reason"] != shown["reason"].shift(), ["status", "reason"]].to_string())

"""The manual's pictures: small PNG files in one style."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from PIL import Image

from mts_torch.files import replacing

IMAGES = Path("docs/images")
# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, PURPLE, SKY, YELLOW = COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#56b4e9", "#e69f00"
BLACK, GREY = "#222222", "#999999"
WIDTH, DOTS_PER_INCH = 9, 150  # 1,350 pixels, which are still sharp in a page's column of about 900
STYLE = {
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.prop_cycle": mpl.cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "date.converter": "concise",
    "figure.facecolor": "white",  # opaque, so that it can be read on a dark page too
    "font.size": 10,
    "grid.color": "#ececec",
    "legend.columnspacing": 1.4,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
}


@contextmanager
def picture(path: Path, panels: str = "a", height: float = 3.6, **options: Any) -> Iterator[list[mpl.axes.Axes]]:
    """Yield the axes to draw on, then write the picture, with one legend of all that was labelled.

    Args:
        path: The PNG file.
        panels: A letter for each cell of a grid: "aa;bc" is one wide panel above two. The axes come in that order.
        height: In inches.
        options: For `Figure.subplot_mosaic`, such as `sharex` or `height_ratios`.
    """
    with mpl.rc_context(STYLE):
        figure = Figure((WIDTH, height), DOTS_PER_INCH, layout="constrained")
        panel = figure.subplot_mosaic(panels, **options)
        yield [panel[letter] for letter in sorted(panel)]
        labelled = {
            label: artist
            for axes in figure.axes
            for artist, label in zip(*axes.get_legend_handles_labels(), strict=True)
        }
        if labelled:
            _add_legend(figure, labelled)
        figure.savefig(drawn := BytesIO(), format="png")
    with replacing(path) as (draft,):
        # A palette makes the file about a third of the size.
        Image.open(drawn).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(draft, "png", optimize=True)
    print(f"Picture: {path}")


def _add_legend(figure: Figure, labelled: dict[str, Any]) -> None:
    """Below the panels, in as few rows as fit the width."""
    for columns in range(len(labelled), 0, -1):
        legend = figure.legend(labelled.values(), labelled, loc="outside lower center", ncols=columns)
        if columns == 1 or legend.get_window_extent().width < figure.bbox.width:
            return
        legend.remove()

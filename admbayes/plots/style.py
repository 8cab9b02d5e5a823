"""What every panel shares: figures, colours and labels."""

import io
import textwrap
from collections.abc import Iterable
from typing import Any

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

# Okabe and Ito's colours, without the yellow that vanishes on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, RED, GREEN, PURPLE, ORANGE, SKY, BLACK = COLOURS
GREY = "#777777"
# Then 24 more, each the farthest in CIELAB from those before it, under normal vision, deuteranopia and protanopia.
SOURCE_COLOURS = (
    *COLOURS[:-1],
    *("#3333AA", "#880022", "#BBCC77", "#770066", "#996633", "#5588FF", "#663344", "#DDBB99"),
    *("#99CCBB", "#CCBBDD", "#446644", "#66AA44", "#664488", "#555500", "#BB55CC", "#CCCC44"),
    *("#FF7799", "#888855", "#004499", "#886688", "#77AAFF", "#FF8855", "#55AABB", "#004411"),
)
DIVERGING = "RdBu_r"
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
LINE_STYLES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))


class Panel(Figure):
    """A Figure that pyplot never holds, and that a notebook shows without `%matplotlib inline`."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


class Figures(dict[str, Figure]):
    """Figures by name. A notebook shows each one once."""

    def _ipython_display_(self) -> None:
        from IPython.display import display

        display(*self.values())


def figure(rows: int = 1, columns: int = 1, *, size: tuple[float, float] = (4.8, 3.4), **options: Any) -> Any:
    """A figure and its 2-D array of axes, each `size` inches. `options` go to `Figure.subplots`."""
    drawn = Panel(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    FigureCanvasAgg(drawn)
    axes = drawn.subplots(rows, columns, squeeze=False, **options)
    for axis in axes.flat:
        axis.spines[["top", "right"]].set_visible(False)
    return drawn, axes


def grid(count: int, *, columns: int = 3, size: tuple[float, float] = (3.6, 2.6), **options: Any) -> Any:
    """A figure and a list of exactly `count` axes, wrapped into rows."""
    columns = min(columns, count)
    drawn, axes = figure(-(-count // columns), columns, size=size, **options)
    for spare in axes.flat[count:]:
        spare.remove()
    return drawn, list(axes.flat[:count])


def look(index: int) -> dict[str, Any]:
    """`color`, `marker` and `linestyle` of series `index`: 56 differ in colour or marker, 35 in colour or line."""
    return {
        "color": COLOURS[index % len(COLOURS)],
        "marker": MARKERS[index % len(MARKERS)],
        "linestyle": LINE_STYLES[index // len(COLOURS) % len(LINE_STYLES)],
    }


def looks(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """The `look` of each distinct name, in order of first appearance."""
    return {name: look(index) for index, name in enumerate(dict.fromkeys(names))}


def label(text: object, width: int = 40) -> str:
    """Users' text, wrapped, and safe from being read as mathematics or left out of a legend."""
    lines = textwrap.wrap(str(text), width, max_lines=4, placeholder="...")
    literal = "\n".join(lines).replace("$", r"\$")
    return f" {literal}" if literal.startswith("_") else literal

"""What is worth showing of a fit."""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import pandas as pd

from admbayes.errors import InputError, warn
from admbayes.plots.batch import rare_collections

_DPI = 100


@dataclass
class Contents:
    """Tables by name, and PNG images by panel and name. `missing` says what could not be made, and why."""

    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    images: dict[str, dict[str, bytes]] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)

    def attempt(self, what: str, make: Callable[[], Any]) -> Any:
        """One diagnostic that fails, as many do after a poor fit, must not cost the user all the others."""
        try:
            return make()
        except Exception as error:
            cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            self.missing.append(f"Could not make {what}. {cause}")
            warn(self.missing[-1])
            return None


def _images(figures: Mapping[str, Any]) -> dict[str, bytes]:
    """Figures of one size share a renderer, which remembers the measurements of the text that they have in common."""
    from matplotlib.backends.backend_agg import RendererAgg
    from matplotlib.image import imsave

    images, renderer_of = {}, lru_cache(4)(RendererAgg)
    for name, figure in figures.items():
        figure.set_dpi(_DPI)
        renderer = renderer_of(*figure.canvas.get_width_height(), _DPI)
        renderer.clear()
        figure.draw(renderer)
        imsave(image := io.BytesIO(), renderer.buffer_rgba(), format="png", dpi=_DPI)
        images[name] = image.getvalue()
    return images


@rare_collections()
def contents_of(fit: Any, *, figures: bool = True) -> Contents:
    contents = Contents({"summary": fit.summary().rename_axis("parameter").reset_index()})
    check = contents.attempt("the predictive check", fit.posterior_predictive)
    tables = {
        "moments": getattr(fit, "moments", None),
        "predictive_summary": check and (lambda: check.summary().rename_axis("statistic").reset_index()),
        "predictive": check and (lambda: check.table),
        "deviance": hasattr(fit, "dic") and (lambda: fit.dic().pointwise),
        "history": fit.chains is None and (lambda: fit.history),
    }
    for name, make in tables.items():
        if make and (table := contents.attempt(f"the {name} table", make)) is not None:
            contents.tables[name] = table.reset_index(drop=table.index.name is None)

    def drawn(panel: str) -> dict[str, bytes]:
        return _images(check.plot() if check and panel == "predictive" else fit.panels[panel](fit))

    for panel in fit.panels if figures else ():
        if panel not in fit.on_request:
            contents.images[panel] = contents.attempt(f"the {panel} figures", lambda name=panel: drawn(name)) or {}  # type: ignore[misc]
    return contents

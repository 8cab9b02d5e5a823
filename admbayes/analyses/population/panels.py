"""The population panels: which table each is drawn from, and what its figures are called."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from admbayes.analyses.population.fit import PopulationFit


def _looks(fit: "PopulationFit") -> dict[str, dict[str, Any]]:
    """One look for each source, in every figure."""
    from admbayes.plots.style import looks

    return looks(fit.likelihood.layout.sources)


def mean_panel(fit: "PopulationFit", level: str = "population") -> dict[str, Any]:
    from admbayes.plots.mean import plot_mean
    from admbayes.plots.sheet import by_source

    looks = _looks(fit)
    return {
        f"mean_{name}": plot_mean(rows, looks[rows["source"].iloc[0]]["color"])
        for name, rows in by_source(fit.moments(level=level))
    }

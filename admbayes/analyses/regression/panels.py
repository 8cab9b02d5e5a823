"""The tables behind a meta-regression's figures, handed to `plots`."""

from typing import Any

import numpy as np
import pandas as pd

from admbayes.evidence.columns import Columns


def _effect_name(analysis: Any) -> str:
    return "Effect size" if analysis.response == "yi" else analysis.response


def bubble(fit: Any) -> dict[str, Any]:
    """One figure per moderator. The others are held at their median or commonest level, and the points moved there."""
    from admbayes.plots.bubble import BANDS, plot_bubble

    analysis, design, figures = fit.analysis, fit.analysis.design, {}
    levels, table = design.level_columns, analysis.table
    own = pd.DataFrame({name: (table.names if name in levels else table.numbers)(name) for name in design.columns})
    typical = {name: own[name].mode()[0] if name in levels else own[name].median() for name in own}
    tails = (1 + np.outer(BANDS, [-1, 1]).ravel()) / 2
    for name in own:
        held = {other: value for other, value in typical.items() if other != name}
        grid = levels.get(name) or np.linspace(own[name].min(), own[name].max(), 120)
        matrix = analysis.matrix_at(Columns(pd.DataFrame({name: grid, **held}), f"The curve along {name}"))
        moved = analysis.matrix_at(Columns(own.assign(**held), f"The curve along {name}")) - analysis.matrix
        at = ", ".join(f"{other} = {value if other in levels else f'{value:.4g}'}" for other, value in held.items())
        figures[f"bubble_{name}"] = plot_bubble(
            pd.DataFrame({"x": own[name], "y": analysis.y + fit._mean_table(moved)["estimate"], "se": analysis.se}),
            fit._mean_table(matrix).assign(x=grid),
            fit.value_draws(60) @ matrix.T,
            fit._true_effect_quantiles(matrix, tails).reshape(len(BANDS), 2, -1),
            xlabel=table.find(name),
            ylabel=_effect_name(analysis),
            note=at and f"Studies and curve adjusted to {at}",
        )
    return figures


def forest(fit: Any) -> dict[str, Any]:
    from admbayes.plots.forest import plot_forest

    analysis = fit.analysis
    y, se, fitted = analysis.y, analysis.se, fit.study_effects()
    table = fitted[["estimate", "lower", "upper"]].set_axis(["fitted", "fitted_lower", "fitted_upper"], axis=1)
    weight = 1 / (se**2 + analysis.tau(fit.point_values) ** 2)
    table = table.assign(estimate=y, lower=y - 1.96 * se, upper=y + 1.96 * se, weight=weight)
    if not analysis.design.columns:
        table = pd.concat([table, fit.predict().assign(pooled=True).set_axis(["Pooled"])])
    return {"forest": plot_forest(table, xlabel=_effect_name(analysis), legend="Reported, 95%")}


def funnel(fit: Any) -> dict[str, Any]:
    """With moderators it shows residuals, since the effects themselves would differ for good reason."""
    from admbayes.plots.funnel import plot_funnel

    analysis, fitted = fit.analysis, fit._mean_table(fit.analysis.matrix)["estimate"].to_numpy()
    residual = bool(analysis.design.columns)
    studies = pd.DataFrame({"label": analysis.labels, "y": analysis.y - residual * fitted, "se": analysis.se})
    xlabel, tau = "Residual" if residual else _effect_name(analysis), float(analysis.tau(fit.point_values))
    return {"funnel": plot_funnel(studies, centre=0 if residual else fitted[0], tau=tau, xlabel=xlabel)}

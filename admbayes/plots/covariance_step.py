"""The covariance step's correlations and eigenvalues, and profile likelihoods."""

import textwrap
from typing import Any

import numpy as np

from admbayes.inference.covariance import HIGH, ILL_CONDITIONED
from admbayes.inference.sandwich import Z_95
from admbayes.plots.optimiser import shown_rows
from admbayes.plots.style import BLUE, DIVERGING, GREY, RED, figure, label

MOST_ESTIMATES = 24


def covariance_step(fit: Any) -> dict[str, Any]:
    """Bold correlations are beyond 0.95. An eigenvalue under the dashed line makes the condition number over 1000."""
    covariance = fit.covariance() if fit.chains is not None else fit.information.covariance("sandwich")
    if covariance.failed or not len(covariance.core):
        drawn, axes = figure(size=(7, 1 + 0.8 * len(covariance.findings)))
        text = "\n\n".join(textwrap.fill(finding, 85) for finding in covariance.findings)
        axes[0, 0].text(0, 1, text, va="top", color=RED, parse_math=False)
        axes[0, 0].set_axis_off()
        return {"covariance": drawn}
    names = shown_rows(covariance.matrix.index[covariance.core].tolist(), MOST_ESTIMATES)
    correlation, side = covariance.correlation.loc[names, names].to_numpy(), max(3.6, 1.8 + 0.36 * len(names))
    drawn, axes = figure(1, 2, size=((side + 4.2) / 2, side), width_ratios=(side + 0.8, 3.4))
    left, right = axes[0]
    lower = np.where(np.tri(len(names), dtype=bool), correlation, np.nan)
    drawn.colorbar(left.imshow(lower, cmap=DIVERGING, vmin=-1, vmax=1), shrink=0.6)
    for i, j in np.argwhere(np.tri(len(names), k=-1)):
        size = abs(correlation[i, j])
        emphasis = {"color": "white" if size > 0.6 else "black", "weight": "bold" if size > HIGH else "normal"}
        left.text(j, i, f"{correlation[i, j]:.2f}", ha="center", va="center", size=7, in_layout=False, **emphasis)
    labels = [label(name, 24) for name in names]
    left.set_xticks(range(len(names)), labels, rotation=45, ha="right", rotation_mode="anchor")
    left.set_yticks(range(len(names)), labels)
    left.set_title(f"Correlations ({covariance.method})")
    eigenvalues = covariance.eigenvalues[::-1]
    right.semilogy(np.arange(len(eigenvalues)) + 1, eigenvalues, "o", color=BLUE)
    right.axhline(eigenvalues[0] / ILL_CONDITIONED, color=RED, linestyle="--", label="ill-conditioned below this")
    right.set(title=f"Condition number {covariance.condition_number:.3g}", xlabel="rank", ylabel="eigenvalue")
    right.locator_params(axis="x", integer=True)
    right.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 0.05), fontsize="small")
    return {"covariance": drawn}


def profile(result: Any) -> Any:
    """The 95% interval is where a curve lies under the dashed line."""
    drawn, axes = figure(size=(5.4, 3.6))
    axis, table = axes[0, 0], result.table.sort_values("value")
    axis.plot(table["value"], table["rise"], ":", color=GREY, label="plain")
    axis.plot(table["value"], table["corrected"], ".-", color=BLUE, label="corrected by the sandwich")
    axis.axhline(Z_95**2, color=RED, linestyle="--", linewidth=1)
    axis.set(xlabel=label(result.name), ylabel="rise in the objective", ylim=(-0.2, 8))
    axis.legend(frameon=False, loc="upper center")
    return drawn

"""One HTML page that holds all that it shows, and runs nothing."""

import base64
from html import escape
from typing import Any

import pandas as pd

from admbayes import __version__
from admbayes.report.contents import Contents

_MOST_ROWS = 2_000
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1b1b1b; background: white; max-width: 70rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.7rem; margin-bottom: 0 } h2 { margin-top: 2.2rem; border-bottom: 1px solid #ddd }
nav a { margin-right: 1rem; white-space: nowrap } a { color: #0062a0 } figcaption, .quiet { color: #555 }
.verdict { border-left: 5px solid #009e73; background: #eef8f4; padding: .5rem 1rem }
.unsafe { border-color: #d55e00; background: #fdf1e8 }
.wide { overflow-x: auto; margin: .8rem 0 } summary { cursor: pointer; color: #0062a0 }
table { border-collapse: collapse; font-size: .88rem; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: .2rem .7rem; text-align: right; border-bottom: 1px solid #e4e4e4 }
th:first-child, td:first-child { text-align: left } th { border-bottom-color: #555 }
figure { margin: 1.2rem 0; break-inside: avoid } figcaption { font-size: .85rem } img { max-width: 100% }
pre { background: #f6f6f6; padding: 1rem; overflow-x: auto; font-size: .82rem }
"""
# Each panel's heading, how to read it, and its tables.
_SECTIONS = {
    "mean": ("Means", "What each study reported, against the model's prediction for its design.", "moments"),
    "resid": ("Residuals", "The means' standardised residuals should show no trend.", ""),
    "sd": ("SDs", "The reported variation between subjects, against the model's.", ""),
    "cov": ("Covariances", "The same for each pair of times, where a study gives them.", ""),
    "covariate": ("Covariates", "The fitted covariate effects, and what they leave unexplained.", ""),
    "predictive": (
        "Predictive check",
        "Each study is simulated again at its own size. About one point in twenty belongs outside its band, and a "
        "p_value near 0 marks a statistic that the model misses.",
        "predictive_summary predictive",
    ),
    "leverage": ("Deviance", "Arms far from the origin fit poorly, or pull hard on the fit.", "deviance"),
    "nll": ("Objective", "Every restart should end at the same level.", "history"),
    "par": ("Parameter paths", "How the optimiser moved each parameter.", ""),
    "covariance": ("Covariance step", "How well the data tell the parameters apart.", ""),
    "trace": ("Chains", "The chains should overlap, with no drift.", ""),
}


def _table(name: str, table: pd.DataFrame) -> str:
    formats = {"ess_bulk": "{:.0f}".format, "r_hat": "{:.3f}".format}
    options = {"index": False, "border": 0, "na_rep": "", "float_format": "{:.4g}".format, "formatters": formats}
    shown = f'<div class="wide">{table.head(_MOST_ROWS).to_html(escape=True, **options)}</div>'
    if name.endswith("summary"):
        return shown
    rows = f"the first {_MOST_ROWS:,} of " * (len(table) > _MOST_ROWS) + f"{len(table):,} rows"
    return f"<details><summary>Table: {name}, {rows}</summary>{shown}</details>"


def _figure(name: str, image: bytes) -> str:
    source = f"data:image/png;base64,{base64.b64encode(image).decode()}"
    return f'<figure><img alt="{escape(name)}" src="{source}"><figcaption>{escape(name)}</figcaption></figure>'


def _list(lines: list[str], opening: str, style: str = "") -> str:
    items = "".join(f"<li>{escape(line)}</li>" for line in lines)
    return f'<div class="{style}">{opening}<ul>{items}</ul></div>' if lines else ""


def _verdict(fit: Any, contents: Contents) -> str:
    passed = "the sampler's" if fit.chains else "the optimiser's"
    concerns = list(getattr(getattr(fit.analysis, "studies", None), "concerns", ()))
    return (
        _list(fit.warnings, "<b>This fit is unsafe to use as it stands.</b>", "verdict unsafe")
        or f'<p class="verdict">The fit passed {passed} convergence checks.</p>'
    ) + _list([*concerns, *contents.missing], "<b>Look into these.</b>", "verdict unsafe")


def page(fit: Any, contents: Contents, title: str) -> str:
    estimates = _table("summary", contents.tables["summary"]) + _list(fit.notes, "")
    sections = {"Estimates": f'<p class="quiet">Intervals are 95%.</p>{estimates}'}
    for panel in dict.fromkeys([*_SECTIONS, *contents.images]):
        heading, reading, tables = _SECTIONS.get(panel, (panel.capitalize(), "", ""))
        parts = [_table(name, contents.tables[name]) for name in tables.split() if name in contents.tables]
        parts += [_figure(*pair) for pair in contents.images.get(panel, {}).items()]
        if parts:
            sections[heading] = f'<p class="quiet">{reading}</p>{"".join(parts)}'
    sections["Set-up"] = f"<pre>{escape(repr(fit.analysis))}</pre>"
    links = " ".join(f'<a href="#part{i}">{heading}</a>' for i, heading in enumerate(sections))
    body = "\n".join(f'<h2 id="part{i}">{heading}</h2>{text}' for i, (heading, text) in enumerate(sections.items()))
    objective = "" if fit.chains else f", objective {fit.objective:.3f}"
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{escape(title)}</title><style>{_STYLE}</style></head>
<body><h1>{escape(title)}</h1>
<p class="quiet">admbayes {__version__}, method "{fit.method}", seed {fit.settings.seed}{objective}</p>
<nav>{links}</nav>{_verdict(fit, contents)}
{body}
</body></html>
"""

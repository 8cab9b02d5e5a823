"""The command line. Each command imports what it needs, so that asking for help waits for nothing."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from admbayes import __version__
from admbayes.errors import InputError

INTERRUPTED = 130
# Messages name the Python keyword that would mend the input.
_FLAGS = {
    "population=": "--population 'NAME=LogNormal(mean=..., sd=...)'",
    "columns=": "--column OURS=THEIRS",
    "covariates=": "--covariate MODEL=TABLE",
    "units=": "--unit WHAT=UNIT",
    "ignore=": "--ignore COLUMN",
    "sheet=": "--sheet NAME",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> Any:
        self.exit(2, f"admbayes: error: {message}. See `{self.prog} --help`.\n")


def _add_evidence(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", metavar="MODEL", help="a file of nlmixr2 text")
    command.add_argument("studies", metavar="STUDIES", help="a CSV file or workbook, with a row for each arm and time")
    group = command.add_argument_group("evidence and priors (each may be repeated)")
    for flag, form, meaning in (
        ("--column", "OURS=THEIRS", "the table's name for a column: arm=treatment"),
        ("--covariate", "MODEL=TABLE", "the table's name for a covariate: WT=weight"),
        ("--unit", "WHAT=UNIT", "convert to this unit: time=h, dose=mg, value=ng/mL, molar_mass=180.2"),
        ("--ignore", "COLUMN", "leave a column unread"),
        ("--population", "NAME=LAW", "a covariate where a study omits it: 'WT=LogNormal(mean=75, sd=12)' or WT=70"),
        ("--between", "NAME=KIND", "study effects: eta.cl=exchangeable, placebo=free, or none (default: auto)"),
        ("--prior", "NAME=LAW", "replace a prior: 'tau(emax)=HalfNormal(sigma=0.5)'"),
    ):
        group.add_argument(flag, action="append", default=[], metavar=form, help=meaning)
    command.add_argument("--sheet", help="the workbook's sheet, by name")
    command.add_argument("--likelihood", choices=("calibrated", "classic"), default="calibrated")


def _add_fitting(command: argparse.ArgumentParser) -> None:
    command.add_argument("--out", required=True, type=Path, metavar="DIR", help="where to write the results")
    command.add_argument("--method", choices=("nuts", "map", "ml"), default="nuts", help="default: nuts")
    command.add_argument("--seed", type=int, metavar="N", help="makes the run repeatable")
    command.add_argument("--draws", type=int, default=1000, metavar="N", help="in each chain (default: 1000)")
    command.add_argument("--chains", type=int, default=4, metavar="N", help="default: 4")
    command.add_argument("--restarts", type=int, default=1, metavar="N", help="of the optimiser (default: 1)")
    command.add_argument("--no-figures", action="store_true", help="write the fit, tables and a report of tables")
    command.add_argument("--quiet", action="store_true", help="show no progress")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="admbayes", description="Bayesian population PK/PD from published summaries.")
    parser.add_argument("--version", action="version", version=f"admbayes {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")

    _add_evidence(fit := command("fit", "fit a model to studies, and write the fit, tables, figures and a report"))
    _add_fitting(fit)
    _add_evidence(command("check", "print how the model and the studies were understood, without fitting"))
    _add_fitting(demo := command("demo", "fit a real example that ships with the package"))
    demo.set_defaults(seed=1)
    return parser


def _pairs(flag: str, given: Sequence[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in given:
        name, _, value = (part.strip() for part in text.partition("="))
        if not name or not value:
            raise InputError(f"{flag} {text!r}: write it as NAME=VALUE.")
        if pairs.setdefault(name, value) != value:
            raise InputError(f"{flag} gives {name} twice. Keep one.")
    return pairs


def _law(flag: str, text: str, family: Any) -> Any:
    """A number, or a call with literal arguments of what `family` finds by name. Nothing is evaluated."""
    import ast

    try:
        tree = ast.parse(text, mode="eval").body
        if not (isinstance(tree, ast.Call) and isinstance(tree.func, ast.Name)):
            if flag == "--prior":
                raise ValueError(text)
            return float(text)
        named = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in tree.keywords}
        return family(tree.func.id)(*map(ast.literal_eval, tree.args), **named)
    except InputError as error:
        raise InputError(f"{flag} {text!r}: {error}") from None
    except (SyntaxError, ValueError, TypeError, RecursionError):
        example = "HalfNormal(sigma=0.5)" if flag == "--prior" else "LogNormal(mean=75, sd=12)"
        raise InputError(f"{flag} {text!r}: write a distribution with named numbers, such as {example}.") from None


def _analysis(options: argparse.Namespace) -> Any:
    from functools import partial

    import admbayes as adm
    from admbayes.errors import unknown
    from admbayes.inference.priors import Prior

    def margin(name: str) -> Any:
        if name not in (kinds := ("LogNormal", "Normal", "Binary", "Categorical")):
            raise unknown("distribution", name, kinds)
        return getattr(adm, name)

    margins = {x: _law("--population", text, margin) for x, text in _pairs("--population", options.population).items()}
    priors = _pairs("--prior", options.prior).items()
    laws = {name: _law("--prior", text, lambda family: partial(Prior, family)) for name, text in priors}
    words = [word.lower() for word in options.between] or ["auto"]
    between = None if words == ["none"] else "auto" if words == ["auto"] else _pairs("--between", options.between)
    model = adm.read_model(options.model)
    studies = adm.read_studies(
        options.studies,
        columns=_pairs("--column", options.column),
        covariates=_pairs("--covariate", options.covariate),
        units=_pairs("--unit", options.unit),
        ignore=options.ignore,
        sheet=options.sheet,
    )
    population = adm.Population(margins) if margins else None
    return adm.Analysis(
        model, studies, priors=laws, between=between, likelihood=options.likelihood, population=population
    )


def _fit(analysis: Any, options: argparse.Namespace, title: str, inputs: Sequence[Path] = ()) -> None:
    from admbayes.report.folder import Folder, write_results

    with Folder(options.out) as folder:
        counts = {name: vars(options)[name] for name in ("seed", "draws", "chains", "restarts")}
        with warnings.catch_warnings(record=True) as raised:
            fit = analysis.fit(options.method, progress=not options.quiet and sys.stderr.isatty(), **counts)
        for message in (each.message for each in raised):
            _say(f"warning: {message}")
        try:
            if fit.chains is not None and fit.chains.interrupted:
                raise KeyboardInterrupt
            write_results(fit, folder, title, figures=not options.no_figures, inputs=inputs)
            earlier = folder.publish()
        except BaseException:
            _say(f"The fit so far is saved as {folder.rescue(fit)}")
            raise
    print(fit)
    print(f"\nThe report is {options.out / 'report.html'}, beside the fit, its tables and its figures.")
    if earlier:
        print(f"The files that these replace are in {earlier}.")


def _run(options: argparse.Namespace) -> None:
    if options.command == "check":
        print(_analysis(options))
    elif options.command == "fit":
        _fit(_analysis(options), options, f"{Path(options.model).name} fitted to {Path(options.studies).name}")
    else:
        import admbayes as adm
        from admbayes.model.library import library_folder

        model, table, credit = (library_folder() / "demo" / x for x in ("warfarin.R", "warfarin.csv", "SOURCE.md"))
        analysis = adm.Analysis(adm.read_model(model), adm.read_studies(table))
        _fit(analysis, options, "Warfarin in 32 subjects (data of O'Reilly and colleagues)", (model, table, credit))


def _say(message: str) -> None:
    print(message, file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    options = _parser().parse_args(arguments)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")  # a study's name must not stop the run on an ASCII terminal
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _say(f"warning: {message}")  # type: ignore[assignment]
            _run(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        _say("admbayes: interrupted.")
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again as it exits
        return 1
    except (InputError, OSError) as error:
        hints = [flag for keyword, flag in _FLAGS.items() if keyword in str(error)]
        _say(f"admbayes: error: {error}" + "".join(f" On the command line, that is {flag}." for flag in hints))
        return 1
    except Exception as error:
        if os.environ.get("ADMBAYES_TRACEBACK"):
            raise
        _say(f"admbayes: failed with {type(error).__name__}: {error}. Set ADMBAYES_TRACEBACK=1 to see where.")
        return 1
    return 0

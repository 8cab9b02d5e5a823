"""A fit as one netCDF file: ArviZ's groups, and an `admbayes` group of arrays and JSON that rebuilds the fit."""

import json
import os
import tempfile
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

import admbayes
from admbayes.analyses.base import BaseAnalysis
from admbayes.analyses.fit import Estimate, Fit, Settings
from admbayes.errors import InputError
from admbayes.inference.curvature import Curvature
from admbayes.inference.mode import Mode
from admbayes.inference.priors import Prior
from admbayes.inference.sampling import Chains

FORMAT = 1
GROUP = "admbayes"
KINDS = ("Analysis", "Network", "MetaRegression")
_STATISTIC = "statistic_"


def to_json(data: Any) -> str:
    return json.dumps(data, default=lambda array: array.tolist())


def pack(fit: Fit) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """All of a fit but its analysis, as plain data and arrays."""
    mode, estimate, chains = fit.mode, fit.estimate, fit.chains
    described = {
        "settings": asdict(fit.settings),
        "names": fit.problem.value_names,
        "mode": {"objective": mode.objective, "converged": mode.converged, "for_sampling": mode.for_sampling},
        "estimate": {name: getattr(estimate, name) for name in ("objective", "notes", "warnings", "state")},
    }
    arrays = {name: getattr(mode, name) for name in ("point", "values", "path", "boundary")}
    if chains is None:  # measuring it again would change the last digits of the standard errors
        described["curvature"] = mode.curvature.to_data()
    else:
        described["chains"] = {"attempts": chains.attempts, "interrupted": chains.interrupted}
        arrays |= {"draws": chains.values} | {_STATISTIC + name: array for name, array in chains.statistics.items()}
    return described, arrays


def unpack(analysis: BaseAnalysis, described: dict[str, Any], arrays: dict[str, np.ndarray]) -> Fit:
    settings, rest = Settings(**described["settings"]), described["estimate"]
    problem = analysis._restore_problem(settings.method, rest["state"])
    # Compiled code trusts these sizes.
    size, count = len(problem.parameters), problem.likelihood.n_values
    widths = {"point": size, "boundary": size, "path": 3 + size, "values": count, "draws": count}
    if problem.value_names != described["names"] or any(
        arrays[name].shape[-1] != width for name, width in widths.items() if name in arrays
    ):
        raise ValueError("its draws do not belong to its model")
    point, values, path = (np.array(arrays[name], float) for name in ("point", "values", "path"))
    mode = Mode(problem, point, values, path=path, boundary=arrays["boundary"].astype(bool), **described["mode"])
    chains = None
    if "curvature" in described:
        mode.measured = Curvature.from_data(described["curvature"], size)
    else:
        statistics = {name.removeprefix(_STATISTIC): arrays[name] for name in arrays if name.startswith(_STATISTIC)}
        chains = Chains(problem, arrays["draws"], statistics, **described["chains"])
    notes, warnings = tuple(rest["notes"]), tuple(rest["warnings"])
    estimate = Estimate(problem, mode, chains, rest["objective"], notes, warnings, rest["state"])
    return analysis.fit_class(analysis, settings, estimate)


def save(fit: Fit, path: str | PathLike[str]) -> None:
    import xarray as xr

    from admbayes.analyses.idata import fit_tree

    target, analysis, (described, arrays) = Path(path).expanduser().resolve(), fit.analysis, pack(fit)
    described["analysis"] = {
        "kind": next(
            (kind.__name__ for kind in type(analysis).mro() if kind.__name__ in KINDS), type(analysis).__name__
        ),
        "data": analysis._to_data(),
        "priors": {name: prior.to_dict() for name, prior in analysis._user_priors.items()},
    }
    arrays["description"] = np.frombuffer(to_json(described).encode(), np.uint8)
    variables = {name: ([f"{name}_{axis}" for axis in range(array.ndim)], array) for name, array in arrays.items()}
    tree = xr.DataTree() if fit.chains is None else fit_tree(fit, predictive=False)
    tree[GROUP] = xr.Dataset(variables, attrs={"format": FORMAT, "version": admbayes.__version__})
    try:
        with tempfile.TemporaryDirectory(prefix=".admbayes-", dir=target.parent) as folder:
            draft = Path(folder) / "fit.nc"
            tree.to_netcdf(draft, engine="h5netcdf")
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            if target.is_file():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Choose a file in a writable folder."
        ) from None


def _kind(name: str) -> type[BaseAnalysis]:
    """One of ours, or a class that the program has already defined: the file never causes an import of its own."""
    if name in KINDS:
        return getattr(admbayes, name)
    return {kind.__name__: kind for kind in BaseAnalysis.__subclasses__()}[name]


def load(path: str | PathLike[str]) -> Any:
    """Read a fit that `fit.save` wrote. Nothing in the file is run."""
    import xarray as xr

    source = Path(path).expanduser().resolve()
    if not source.is_file():
        raise InputError(f"There is no file {path}. Give the path that was passed to fit.save.")
    try:
        with xr.open_dataset(source, engine="h5netcdf", group=GROUP) as stored:
            if stored.attrs["format"] != FORMAT:
                raise InputError(
                    f"{path} was saved by admbayes {stored.attrs['version']} in format {stored.attrs['format']}, and "
                    f"this version reads format {FORMAT}. Install that version to read it."
                )
            if stored.nbytes > 2 * source.stat().st_size:
                raise ValueError("it claims more data than it holds")
            arrays = {str(name): variable.to_numpy() for name, variable in stored.variables.items()}
        described = json.loads(arrays.pop("description").tobytes())
        about = described["analysis"]
        priors = {name: Prior.from_dict(prior) for name, prior in about["priors"].items()}
        return unpack(_kind(about["kind"])._from_data(about["data"]).with_priors(priors), described, arrays)
    except InputError:
        raise
    except (OSError, KeyError, IndexError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is damaged, or is not a file that fit.save wrote ({error}). Save the fit again."
        ) from None

"""The one place that speaks to nutpie, whose sampler takes our compiled density directly."""

import importlib.machinery
import importlib.util
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numba import types

from admbayes.inference.ridge import Ridge
from admbayes.inference.target import Target
from admbayes.kernels.native import Floats, Table, c_function, call, float_pointer, ints, is_finite
from admbayes.kernels.threads import cores

# nutpie's names for the statistics that we keep, with ArviZ's.
STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "logp": "lp",
    "depth": "tree_depth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
}
_RECOVERABLE = 3  # nutpie counts a positive code as a divergence


@c_function(types.int64(*[types.int64] * 5))
def _density(size: int, white: int, gradient: int, total: int, link: int) -> int:
    check = float_pointer(total)[0] = call(ints(link, 0)[0], (white, 0, gradient, ints(link, 0)[1]))
    for i in range(size):
        check += float_pointer(gradient)[i]
    return 0 if is_finite(check) else _RECOVERABLE


@c_function(types.int64(*[types.int64] * 5))
def _expand(size: int, n_values: int, white: int, values: int, link: int) -> int:
    call(ints(link, 0)[0], (white, values, 0, ints(link, 0)[1]))
    return 0


def _library() -> Any:
    """nutpie's compiled core alone. Its Python package imports ArviZ and pyplot, which takes longer than most fits."""
    name = "nutpie._lib"
    if name not in sys.modules:
        package = importlib.util.find_spec("nutpie")
        assert package is not None
        spec = importlib.machinery.PathFinder.find_spec(name, package.submodule_search_locations)
        assert spec is not None and spec.loader is not None
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        sys.modules[name] = module
    return sys.modules[name]


def _progress(library: Any, shown: bool) -> tuple[Any, Any]:
    """nutpie's bars in a terminal; in a notebook, one bar that is cleared at the end."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if not shown:
        return library.ProgressType.none(), None
    if not hasattr(shell, "kernel"):
        return library.ProgressType.indicatif(100), None
    from IPython.display import display

    handle = display({"text/html": ""}, raw=True, display_id=True)

    def show(chains: list[Any]) -> None:
        done, total = sum(chain.finished_draws for chain in chains), sum(chain.total_draws for chain in chains)
        bar = f'Sampling <progress value="{done}" max="{total}"></progress>' if done < total else ""
        handle.update({"text/html": bar}, raw=True)

    return library.ProgressType.none(), show


def run_chains(
    coordinates: Target, *, chains: int, draws: int, thin: int, seed: int, progress: bool, **options: Any
) -> tuple[Floats, dict[str, np.ndarray], bool]:
    """The values as (chain, draw, value), the sampler's statistics, and whether Ctrl-C cut the run short.

    A kept draw counts as divergent if any that were thinned out before it was. `options` are nutpie's settings.
    """
    library, n_values = _library(), coordinates.space.problem.likelihood.n_values
    kind = library.PyNutsSettings.LowRank if options.pop("low_rank") else library.PyNutsSettings.Diag
    settings = kind(seed)
    hops = isinstance(coordinates, Ridge) and coordinates.split
    settings.update({"num_chains": chains, "num_draws": draws * thin, "store_unconstrained": hops} | options)

    def start(chain_seed: int) -> Floats:
        rng = np.random.default_rng(chain_seed)
        white = rng.standard_normal(coordinates.size)
        # Pull a start that the approximation misjudges back towards the mode.
        tries = np.outer([1.0, 0.5, 0.25, 0.1, 0.01, 1e-4], white)
        densities = coordinates.values_and_densities(tries)[1]
        return tries[np.argmax(densities > densities[-1] - 10 - coordinates.size)]

    link, sizes = Table(np.array([coordinates.function, coordinates.table.address])), {"value": n_values}
    model = library.PyMcModel(
        library.LogpFunc(_density.address, link.address, (link, coordinates)),
        library.ExpandFunc(coordinates.size, n_values, _expand.address, link.address, (link, coordinates)),
        library.PyVariable.new_variables(["values"], ["float64"], [(n_values,)], sizes, {"values": ("value",)}),
        coordinates.size,
        sizes,
        {},
        start,
        None,
    )
    bars, callback = _progress(library, progress)
    storage = library.PyStorage.arrow()
    sampler = library.PySampler.from_pymc(settings, min(chains, cores()), model, bars, callback, 100, storage)
    interrupted = False
    try:
        sampler.wait(None)
    except KeyboardInterrupt:
        sampler.abort()
        interrupted = True
    except RuntimeError:
        sampler.abort()
        raise
    values, statistics = _unpack(sampler.take_results(), options["num_tune"], thin, white=hops)
    if isinstance(coordinates, Ridge) and hops:
        with ThreadPoolExecutor(cores()) as pool:
            moved = list(pool.map(coordinates.hopped, values, np.random.default_rng(seed).spawn(len(values))))
        values = np.array([coordinates.values(white) for white, _ in moved])
        statistics["lp"] = np.array([densities for _, densities in moved])
    return values, statistics, interrupted


def _unpack(results: Any, tune: int, thin: int, *, white: bool) -> tuple[Floats, dict[str, np.ndarray]]:
    """The draws, as values or in the sampler's own `white` coordinates, and their statistics."""
    import pyarrow

    started = list(zip(*results.get_arrow_trace(), strict=True))
    # After Ctrl-C, a chain that has barely begun would cut all the others short.
    batches = [pair for pair in started if pair[0].num_rows >= tune + 20 * thin] or started
    kept = (min((draws.num_rows for draws, _ in batches), default=0) - tune) // thin
    if kept < 4:
        raise KeyboardInterrupt("Sampling was interrupted during the warm-up, so there are no draws to return.")

    def column(batch: Any, name: str) -> np.ndarray:
        array = pyarrow.array(batch.column(name)).slice(tune, kept * thin)
        array = array.flatten() if hasattr(array, "flatten") else array
        return array.to_numpy(zero_copy_only=False).reshape(kept, thin, -1)

    columns = [column(stats, "unconstrained_draw") if white else column(draws, "values") for draws, stats in batches]
    values = np.array([each[:, -1] for each in columns])
    every = {ours: np.array([column(stats, its)[..., 0] for _, stats in batches]) for its, ours in STATISTICS.items()}
    return values, thinned(every)


def thinned(every: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Statistics shaped (chain, draw, iteration), as those of each draw's last iteration. No divergence is lost."""
    totals = {"diverging": every["diverging"].any(axis=-1), "n_steps": every["n_steps"].sum(axis=-1)}
    return {name: array[..., -1] for name, array in every.items()} | totals

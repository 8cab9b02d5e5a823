"""One gradient, and one warm "ml" fit, beside plain PyMC, Stan, JAX and admixr2.

python benchmarks/gradients.py [TRIAZOLAM.csv]      needs CmdStan, found through CMDSTAN
"""

import logging
import sys
import tempfile

import timing
from baselines import oral2
from reference_cases import load

import admbayes as adm


def our_gradient(analysis, method):
    likelihood, start = analysis.problem(method).likelihood, analysis.likelihood_for(method).layout.start()
    return timing.seconds_per_call(lambda: likelihood(start))


def through_pymc(model):
    """A gradient of a PyMC model's whole log density, as nutpie compiles it."""
    import nutpie

    compiled = nutpie.compile_pymc_model(model, jitter_rvs=set())
    point, function = compiled.initial_point_func(0), compiled.logp_func
    shared = [variable.get_value() for variable in function.get_shared()]
    return timing.seconds_per_call(lambda: function.vm.jit_fn(point, *shared))


def against_jax(path):
    import jax
    from baselines import triazolam
    from numpyro.infer import init_to_median
    from numpyro.infer.util import initialize_model

    table, model, studies = timing.triazolam(path)
    started = initialize_model(
        jax.random.key(0), triazolam.model, model_args=triazolam.padded(table), init_strategy=init_to_median
    )
    gradient = jax.jit(jax.value_and_grad(started.potential_fn))
    theirs = timing.seconds_per_call(lambda: jax.block_until_ready(gradient(started.param_info.z)))
    ours = our_gradient(adm.Analysis(model, studies, integration=adm.GaussHermite(5)), "nuts")
    timing.report("triazolam gradient, 125 nodes", ours, "JAX", theirs)


def main():
    logging.getLogger("cmdstanpy").disabled = True
    case, model, studies = load("oral2_full")
    with tempfile.TemporaryDirectory() as folder:
        yardstick = timing.stan_gradient_seconds(oral2.stan_model(folder), *oral2.stan_inputs(case["studies"][0], 5))
    analysis = adm.Analysis(model, studies, likelihood="classic", integration=adm.GaussHermite(5))
    plain = through_pymc(oral2.pymc_model(case["studies"][0], 5))
    for way, ours in (("fit()", our_gradient(analysis, "nuts")), ("pymc_model", through_pymc(analysis.pymc_model))):
        timing.report(f"oral2_full gradient in {way}, 3,125 nodes", ours, "plain PyMC", plain)
        timing.report(f"oral2_full gradient in {way}, 3,125 nodes", ours, "Stan", yardstick)
    if len(sys.argv) > 1:
        against_jax(sys.argv[1])

    for name, (fit_cost, gradient_cost) in timing.ADMIXR2.items():
        case, model, studies = load(name)

        def fit(model=model, studies=studies):
            return adm.Analysis(model, studies, integration=adm.GaussHermite(5)).fit("ml").covariance()

        analysis = adm.Analysis(model, studies, integration=adm.GaussHermite(5))
        miss = analysis.fit("ml").history.objective[0] - case["at_initial"]["objective_5_nodes"]
        job = f"{name} gradient (objective off by {miss:.0e})"
        timing.report(job, our_gradient(analysis, "ml"), "admixr2", gradient_cost * yardstick)
        timing.report(
            f"{name} ml fit and covariance", timing.seconds_per_call(fit), "admixr2", fit_cost * yardstick, "ms"
        )


if __name__ == "__main__":
    main()

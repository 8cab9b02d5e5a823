"""What general solver libraries take for the ODEs of one gradient of mm_elim, at 25 nodes and tolerance 1e-4.

python benchmarks/solver_libraries.py
"""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import timing
from reference_cases import load
from scipy.integrate import solve_ivp

import admbayes as adm

jax.config.update("jax_enable_x64", True)

case, model, studies = load("mm_elim")
Z = adm.GaussHermite(5).points(("vmax", "v"))[0]
START = np.log([15, 5, 29, 0.1**0.5, 0.035**0.5])
TIMES, DOSES = np.array([x.times for x in studies]), np.array([x.doses[0].amount for x in studies])


def slope(xp, p):
    vmax, v = xp.exp(p[0] + xp.exp(p[3]) * Z[0]), xp.exp(p[2] + xp.exp(p[4]) * Z[1])
    scale = xp.exp(p[1]) * v
    return lambda t, x, *_: -vmax * x / (scale + x)


def by_scipy():
    for times, dose in zip(TIMES, DOSES, strict=True):
        solve_ivp(slope(np, START), (0, times[-1]), np.full(25, dose), t_eval=times, rtol=1e-4)


def by_diffrax(p):
    def arm(times, dose):
        options = {"saveat": diffrax.SaveAt(ts=times), "stepsize_controller": diffrax.PIDController(1e-4, 1e-6)}
        term = diffrax.ODETerm(slope(jnp, p))
        return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, times[-1], None, jnp.full(25, dose), **options).ys.sum()

    return jax.vmap(arm)(TIMES, DOSES).sum()


analysis = adm.Analysis(model, studies, integration=adm.GaussHermite(5))
likelihood, start = analysis.problem("ml").likelihood, analysis.likelihood_for("ml").layout.start()
ours, gradient = timing.seconds_per_call(lambda: likelihood(start)), jax.jit(jax.value_and_grad(by_diffrax))
timing.report("mm_elim gradient", ours, "SciPy, with no gradient,", timing.seconds_per_call(by_scipy))
timing.report(
    "mm_elim gradient", ours, "Diffrax", timing.seconds_per_call(lambda: jax.block_until_ready(gradient(START)))
)

"""Triazolam with the calibrated likelihood and study effects, in JAX and NumPyro, on 125 nodes."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

jax.config.update("jax_enable_x64", True)

x, w = np.polynomial.hermite_e.hermegauss(5)
index = np.array(list(itertools.product(range(5), repeat=3)))
z, w = x[index], (w / w.sum())[index].prod(1)


def padded(table):
    """The arguments of `model`, from a tidy table."""
    arms = [arm for _, arm in table.groupby(["study", "arm"])]
    T = max(map(len, arms))
    times, means, sds = (np.array([np.r_[a[c], [np.nan] * (T - len(a))] for a in arms]) for c in ("time", "mean", "sd"))
    seen = np.hstack([means > 0, sds > 0]) * 1.0
    times, means, sds = (np.where(a > 0, a, 1.0) for a in (times, means, sds))
    sizes, doses = (np.array([float(a[c].iloc[0]) for a in arms]) for c in ("n", "dose"))
    return times, means, sds, seen, sizes, doses, *pd.factorize(np.array([a.study.iloc[0] for a in arms]))


def arm_loglik(shared, theta, t, mean, sd, seen, n, dose):
    (omega, prop, add, delta), T = shared, len(t)
    cl, v, ktr = jnp.exp(theta + z * omega).T[:, :, None]
    u = ktr - cl / v
    f = 1000 * dose / v * (ktr / u) ** 2 * (jnp.exp(-cl / v * t) - jnp.exp(-ktr * t) * (1 + u * t))
    m2 = (prop * f) ** 2 + add**2
    mu = w @ f
    e = f - mu
    V = (e.T * w) @ e + jnp.diag(w @ m2)
    var = jnp.diag(V)
    x = jnp.hstack([f / mu, (e**2 + m2) / var])
    k_same = jnp.hstack([m2 / mu**2, (4 * e**2 * m2 + 2 * m2**2) / var**2])
    N = jnp.zeros((2 * T, 2 * T)).at[T:, T:].set(2 * V**2 / jnp.outer(var, var) / (n * (n - 1)))
    a = (n - 1) / (1 + jnp.log1p(w @ ((x - 1) ** 2 + k_same) / n + jnp.diag(N)))
    h, g = jnp.log1p(x / a), 1 / (a + x)
    h -= w @ h
    cross = w @ (g[:, :T] * g[:, T:] * 2 * e * m2) / (mu * var)
    W = n * ((h.T * w) @ h + jnp.diag(w @ (g**2 * k_same)) + jnp.diag(cross, T) + jnp.diag(cross, -T)) + N
    r = seen * (jnp.log(jnp.r_[mean / mu, sd**2 / var]) + jnp.diag(W) / 2)
    W = (W + delta**2 * np.diag(np.repeat([1, 4], T))) * jnp.outer(seen, seen) + jnp.diag(1 - seen)
    L = jnp.linalg.cholesky(W)
    white = jax.scipy.linalg.solve_triangular(L, r, lower=True)
    return n / (n + 3) * (-jnp.log(jnp.diag(L)).sum() - (8 + seen.sum()) / 2 * jnp.log1p(white @ white / 8))


def model(times, means, sds, seen, sizes, doses, source, sources):
    theta = numpyro.sample("theta", dist.Normal(np.log([30, 100, 4]), 1))
    omega = numpyro.sample("omega", dist.LogNormal(np.log([0.3] * 3), 0.7))
    prop = numpyro.sample("prop", dist.LogNormal(np.log(0.15), 0.7))
    add = numpyro.sample("add", dist.LogNormal(np.log(0.03), 0.7))
    delta = numpyro.sample("delta", dist.LogNormal(np.log(0.02), 1))
    kappa = numpyro.sample("kappa", dist.HalfNormal(np.full(3, 0.5)))
    shift = kappa * omega * numpyro.sample("shift", dist.Normal(np.zeros((len(sources), 3)), 1))
    each = jax.vmap(lambda *arm: arm_loglik((omega, prop, add, delta), *arm))
    numpyro.factor("loglik", each(theta + shift[source], times, means, sds, seen, sizes, doses).sum())

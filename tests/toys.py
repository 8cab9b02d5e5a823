"""Small analyses with closed forms, for testing the shared fitting path."""

import functools
import math

import numba
import numpy as np
import pandas as pd

from admbayes.analyses.base import BaseAnalysis
from admbayes.inference.priors import Prior
from admbayes.inference.problem import Effects, Parameter, Problem, Terms
from admbayes.kernels.native import LIKELIHOOD, Table, floats, ints
from admbayes.likelihood.compiled import CompiledLikelihood

NORMAL, POISSON, PRODUCT = range(3)


@numba.cfunc(LIKELIHOOD, cache=True, error_model="numpy")
def _linear(values, gradient, terms, table):
    """Each row's predictor is a sparse sum of values: its mean, its log rate, or its mean plus values[0] values[1]."""
    kind, size = ints(table, 0)[0], ints(table, 0)[1]
    y, se, rows, columns, weights = floats(table, 1), floats(table, 2), ints(table, 3), ints(table, 4), floats(table, 5)
    predictor, pull = np.zeros(len(y)), np.empty(len(y))
    for k in range(len(rows)):
        predictor[rows[k]] += weights[k] * values[columns[k]]
    for i in range(size):
        gradient[i] = 0.0
    total = 0.0
    for i in range(len(y)):
        if kind == POISSON:
            terms[i], pull[i] = y[i] * predictor[i] - math.exp(predictor[i]), y[i] - math.exp(predictor[i])
        else:
            residual = (y[i] - predictor[i] - (values[0] * values[1] if kind == PRODUCT else 0.0)) / se[i]
            terms[i], pull[i] = -0.5 * residual**2, residual / se[i]
        if kind == PRODUCT:
            gradient[0] += pull[i] * values[1]
            gradient[1] += pull[i] * values[0]
        total += terms[i]
    for k in range(len(rows)):
        gradient[columns[k]] += weights[k] * pull[rows[k]]
    return total


def linear_likelihood(kind, y, se, design):
    rows, columns = np.nonzero(design)
    table = Table(np.array([kind, design.shape[1]]), y, se, rows, columns, design[rows, columns])
    recipe = functools.partial(linear_likelihood, kind, y, se, design)
    return CompiledLikelihood(_linear.address, table, design.shape[1], len(y), recipe)


class Toy(BaseAnalysis):
    """y ~ x beta + z effects, with an SD `tau[j]` for each column of z. `truth` is the real covariance of y."""

    def __init__(self, y, se, x, z=None, study=None, kind=NORMAL, truth=None, priors=None):
        self.y, self.se = np.array(y, float), np.broadcast_to(np.array(se, float), len(y)).copy()
        self.x = {name: np.broadcast_to(np.array(column, float), len(y)) for name, column in x.items()}
        self.z = np.zeros((len(y), 0)) if z is None else np.array(z, float).reshape(len(y), -1)
        self.study = [f"s{i}" for i in (range(len(y)) if study is None else study)]
        self.kind, self.truth = kind, truth
        self._set_priors(priors)

    def design(self):
        groups, width = list(dict.fromkeys(self.study)), self.z.shape[1]
        effects = np.zeros((len(self.y), len(groups), width))
        effects[np.arange(len(self.y)), pd.factorize(np.array(self.study))[0]] = self.z
        columns = [*self.x.values(), np.zeros((len(self.y), width)), effects.reshape(len(self.y), -1)]
        return np.column_stack(columns), groups, effects.any(axis=0)

    def _default_problem(self, method):
        design, groups, active = self.design()
        taus = ["tau"] if self.z.shape[1] == 1 else [f"tau[{j}]" for j in range(self.z.shape[1])]
        parameters = [Parameter(name, 0.0, Prior("Normal", sigma=10)) for name in self.x]
        parameters += [Parameter(name, 0.5, Prior("HalfNormal", sigma=1), lower=0) for name in taus]
        effects = Effects(tuple(groups), tuple(taus), tuple((name,) for name in taus), (1.0,) * len(taus), active)
        constant = -np.log(self.se * math.sqrt(2 * math.pi)) * (self.kind != POISSON)
        terms = Terms(tuple(f"row {i}" for i in range(len(self.y))), tuple(self.study), constant=constant)
        return Problem(tuple(parameters), linear_likelihood(self.kind, self.y, self.se, design), terms, effects)

    def _score_covariance(self, fit):
        weighted = self.design()[0] / self.se[:, None] ** 2
        return None if self.truth is None else weighted.T @ np.array(self.truth) @ weighted

    def _observed(self):
        return {"y": pd.Series(self.y, pd.Index(self.problem().terms.labels, name="row"))}

    def _simulate(self, problem, values, rng):
        return {"y": rng.normal(values @ self.design()[0].T, self.se)}

    def _without(self, source):
        keep = np.array(self.study) != source
        x = {name: column[keep] for name, column in self.x.items() if column[keep].any()}
        study = [name[1:] for name in self.study if name != source]
        return Toy(self.y[keep], self.se[keep], x, self.z[keep] if self.z.size else None, study, self.kind)

    def _to_data(self):
        data = {"y": self.y, "se": self.se, "x": self.x, "z": self.z if self.z.size else None, "truth": self.truth}
        return data | {"study": [name[1:] for name in self.study], "kind": self.kind}

    @classmethod
    def _from_data(cls, data):
        return cls(**data)


# Rubin's eight schools, in tens of points.
SCHOOLS_Y = np.array([2.8, 0.8, -0.3, 0.7, -0.1, 0.1, 1.8, 1.2])
SCHOOLS_SE = np.array([1.5, 1.0, 1.6, 1.1, 0.9, 1.1, 1.0, 1.8])


def pooled(y=SCHOOLS_Y, se=SCHOOLS_SE, **options):
    return Toy(y, se, {"mu": 1}, np.ones(len(y)), **options)


def exact_pooled(y=SCHOOLS_Y, se=SCHOOLS_SE, tau_scale=1.0):
    """The posterior means of `pooled`'s mu and tau, tau's SD and the log evidence, by quadrature over tau."""
    tau = (np.arange(4000) + 0.5) * tau_scale / 500
    variance = np.asarray(se) ** 2 + tau[:, None] ** 2
    precision = (1 / variance).sum(axis=1) + 0.01
    mu = (y / variance).sum(axis=1) / precision
    log = (np.log(2 * np.pi * variance) + y**2 / variance).sum(axis=1) - precision * mu**2 + np.log(100 * precision)
    density = np.exp(-0.5 * (log + (tau / tau_scale) ** 2))
    weight = density / density.sum()
    return weight @ mu, weight @ tau, np.sqrt(weight @ tau**2 - (weight @ tau) ** 2), np.log(density.sum())


def arms(studies, seed=0, tau=0.3, events=20):
    """Two Poisson arms per study, with a free intercept for each and an exchangeable treatment effect."""
    rng, study, treated = np.random.default_rng(seed), np.arange(studies).repeat(2), np.tile([0.0, 1.0], studies)
    rate = events * np.exp(rng.normal(0, 0.5, studies)[study] + treated * rng.normal(0.4, tau, studies)[study])
    x = {f"intercept[{s}]": study == s for s in range(studies)} | {"d": treated}
    return Toy(rng.poisson(rate), 1, x, treated, study, POISSON)

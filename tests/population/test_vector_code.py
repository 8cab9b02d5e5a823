"""Compiled expressions and their derived adjoints, against NumPy."""

import numpy as np
import pytest

from admbayes.kernels.program import Program
from admbayes.kernels.steps import explicit, rosenbrock
from admbayes.kernels.tape import Constants, Mean, Nodes, Tape
from admbayes.model.expression import NUMPY, apply, evaluate, exp, log, symbol, where

ARITY = dict.fromkeys(["add", "sub", "mul", "div", "pow", "min", "max", "lt", "le", "eq"], 2) | {"where": 3}


def run(formula, x, scale=1.0):
    """`formula(scale * x)` at each x, and the slope of its mean in `scale`."""
    tape = Tape(Constants())
    nodes = Nodes(tape, np.full(len(x), 1 / len(x)))
    row, mean = nodes.map(lambda a, x: [formula(a * x), Mean(formula(a * x))], tape.input(0), nodes.table(x))
    tape.terms.append(mean)
    tape.probes.append((row, len(x)))
    program = Program([tape], tape.constants, 1)
    return program.probe(np.array([scale]))[0], program.gradient(np.array([scale]))[1][0]


@pytest.mark.parametrize("op", sorted(NUMPY.keys() - {"frozen"}))
def test_each_operation(op):
    def formula(x):
        return apply(op, *[x, 0.8 - x * x, 2 * x][: ARITY.get(op, 1)])

    x, name = np.linspace(0.013, 0.97, 37), symbol("x")
    values, slope = run(formula, x)
    above, at, below = (evaluate([formula(name)], {name: x * scale})[0] for scale in (1 + 1e-6, 1, 1 - 1e-6))
    np.testing.assert_allclose(values, at, rtol=1e-11, atol=1e-12)
    assert slope == pytest.approx(np.mean(above - below) / 2e-6, rel=1e-6, abs=1e-8)


def test_exp_and_log_over_their_whole_range():
    edges = [0, -np.inf, np.inf, np.nan]
    x = np.append(np.random.default_rng(0).uniform(-700, 700, 5000), [*edges, -800, 800])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(run(exp, x)[0], np.exp(x), rtol=2e-13)
        y = np.append(np.exp(x[:5000]), [*edges, -1, 1, 1 + 1e-12])
        np.testing.assert_allclose(run(log, y)[0], np.log(y), rtol=5e-15)


def test_a_branch_that_is_not_taken_adds_no_nan():
    values, slope = run(lambda x: where(x > 0, log(x) * x**1.5, 3 * x), np.array([-1.0, 0.0, 1.0]))
    assert values.tolist() == [-3, 0, 0]
    assert slope == pytest.approx((-3 + 1) / 3)


@pytest.mark.parametrize("method, order", [(explicit, 5), (rosenbrock, 4)])
def test_order_of_convergence(method, order):
    """y' = -2 t y^2 has the solution 1 / (1 + t^2)."""
    y, t, h = map(symbol, "yth")
    step = method([-2 * t * y * y], [y], t, h).states
    sizes = np.array([0.02, 0.01])
    errors = evaluate(step, {y: 0.8, t: 0.5, h: sizes})[0] - 1 / (1 + (0.5 + sizes) ** 2)
    assert np.log2(errors[0] / errors[1]) == pytest.approx(order + 1, abs=0.25)

"""Profiles and gradients against closed forms and SciPy, with the dosing faults that other tools have shipped."""

import numpy as np
import pytest
from reference_cases import numerical_gradient
from scipy.linalg import expm
from scipy_oracle import arm_of, likelihood_of, model_of, ours, scipy_profile

import admbayes as adm
from admbayes import Dose
from admbayes.moments.population import MomentProgram

pytestmark = pytest.mark.filterwarnings("ignore::admbayes.AdmbayesWarning")

ERROR = "\n cp <- central / v\n cp ~ add(a)"
ORAL = "d/dt(depot) <- -ka * depot\n d/dt(central) <- ka * depot - cl / v * central"
SATURABLE = "d/dt(depot) <- -ka * depot\n d/dt(central) <- ka * depot - cl * 30 * central / (30 * v + central)"
TIMES = [0.3, 1.1, 2.7, 6.2, 11.5, 19.0, 31.0]


def agree(model, doses, times=TIMES, cycles=40, nodes=2):
    f, subjects = ours(model, doses, times, nodes)
    for row, z in zip(f[:: max(1, len(f) - 1)], subjects[:: max(1, len(f) - 1)], strict=True):
        expected = scipy_profile(model, doses, times, z, cycles)
        np.testing.assert_allclose(row, expected, rtol=2e-6, atol=1e-8 * np.abs(expected).max())


def gradient_agrees(model, doses, times=TIMES, **options):
    likelihood, start = likelihood_of(model, doses, times, **options)
    expected = numerical_gradient(lambda values: likelihood(values)[0], start, 1e-5)
    np.testing.assert_allclose(likelihood(start)[1], expected, rtol=2e-4, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize("ka", [0.05, 0.05 * (1 + 1e-9), 0.05001, 0.0502])
@pytest.mark.parametrize("dose", [Dose(100), Dose(100, interval=12, steady_state=True), Dose(100, duration=2)])
def test_coinciding_rates(ka, dose):
    model = model_of(f"ka <- {ka!r}; cl <- 1; v <- 20; a <- 0.3", ORAL + ERROR)
    agree(model, dose, cycles=45)
    gradient_agrees(model, dose)


def test_coinciding_rates_have_the_limit_of_the_closed_form():
    f, _ = ours(model_of("ka <- 0.05; cl <- 1; v <- 20; a <- 0.3", ORAL + ERROR), 100, TIMES)
    np.testing.assert_allclose(f[0], 5 * 0.05 * np.array(TIMES) * np.exp(-0.05 * np.array(TIMES)), rtol=1e-9)


def test_the_gradient_is_smooth_enough_to_difference_where_three_rates_nearly_coincide():
    """The Laplace approximation takes second differences of it."""
    model = model_of(
        "tk <- log(0.2); cl <- 4; v <- 20; a <- 0.1; e ~ 0.01",
        "k <- exp(tk + e)\n d/dt(depot) <- -k * depot\n d/dt(gut) <- k * depot - k * gut\n"
        "d/dt(central) <- k * gut - cl / v * central" + ERROR,
    )
    likelihood, start = likelihood_of(model, Dose(100), TIMES)
    for shift in np.linspace(-0.01, 0.01, 101):
        low, middle, high = (likelihood(start + shift + 1e-10 * k)[1] for k in range(3))
        assert np.abs(low - 2 * middle + high).max() < 1e-7 * np.abs(middle).max()


def test_rates_that_coincide_at_one_node_only():
    model = model_of("tka <- log(0.05); cl <- 1; v <- 20; a <- 0.3; e ~ 0.1", "ka <- exp(tka + e)\n" + ORAL + ERROR)
    f, subjects = ours(model, 100, TIMES, nodes=21)
    for q in (0, 9, 10, 11):
        np.testing.assert_allclose(f[q], scipy_profile(model, 100, TIMES, subjects[q]), rtol=1e-7)
    gradient_agrees(model, 100, nodes=21)


@pytest.mark.parametrize("elimination", ["cl / v * central", "cl / v * central * 1e9 / (1e9 + central)"])
@pytest.mark.parametrize("listed", [False, True])
def test_observation_at_a_dose_time_keeps_every_dose(elimination, listed):
    model = model_of("cl <- 1; v <- 20; a <- 0.3", f"d/dt(central) <- -{elimination}" + ERROR)
    doses = [Dose(100, time=k * 14 * 0.2) for k in range(11)] if listed else Dose(100, interval=2.8, additional=10)
    for time in (28, 140 * 0.2, np.nextafter(28, 0)):
        expected = 5 * np.exp(-0.05 * 2.8 * np.arange(11)).sum()
        assert ours(model, doses, [time])[0][0, 0] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("body", [ORAL, SATURABLE])
def test_a_lag_does_not_reach_a_dose_that_has_none(body):
    model = model_of("ka <- 1; cl <- 2; v <- 20; a <- 0.3; late <- 0.6", body + "\n alag(depot) <- late" + ERROR)
    likelihood, start = likelihood_of(model, Dose(100, compartment="central"), TIMES)
    assert likelihood(start)[1][-1] == 0
    both = [Dose(100), Dose(50, compartment="central", time=1)]
    agree(model, both)
    gradient_agrees(model, both)


@pytest.mark.parametrize("elimination", ["cl / v * central", "cl / v * central * 1e10 / (1e10 + central)"])
def test_an_infusion_that_just_fills_its_interval_at_steady_state(elimination):
    model = model_of(
        "cl <- 2; v <- 20; a <- 0.3; bio <- 0.5", f"d/dt(central) <- -{elimination}\n f(central) <- bio" + ERROR
    )
    f, _ = ours(model, Dose(240, rate=10, interval=12, steady_state=True), [0, 3, 11.9, 12])
    np.testing.assert_allclose(f[0], 10 / 2, rtol=1e-6)
    gradient_agrees(model, Dose(240, rate=10, interval=12, steady_state=True), [0.5, 3, 11])


@pytest.mark.parametrize("elimination", ["k * central", "k * central * 1e13 / (1e13 + central)"])
def test_steady_state_with_a_very_long_half_life(elimination):
    k, times = np.log(2) / 1000, np.array([0, 5, 11.9])
    model = model_of(f"k <- {float(k)!r}; v <- 20; a <- 0.3", f"d/dt(central) <- -{elimination}" + ERROR)
    f, _ = ours(model, Dose(100, interval=12, steady_state=True), times, tolerance=1e-4)
    np.testing.assert_allclose(f[0], 5 * np.exp(-k * times) / (1 - np.exp(-12 * k)), rtol=1e-6)


def test_a_dose_goes_where_it_was_given_or_is_refused():
    model = model_of("ka <- 1; cl <- 2; v <- 20; a <- 0.3", ORAL + ERROR)
    np.testing.assert_allclose(ours(model, Dose(100, route="iv"), TIMES)[0][0], 5 * np.exp(-0.1 * np.array(TIMES)))
    study = adm.Study("a", n=9, times=[1, 2], mean=[1, 1], dose=Dose(100, compartment="centrl"))
    with pytest.raises(adm.InputError, match="centrl.*central"):
        adm.Analysis(model, [study])


def random_model(rng):
    """A chain of absorption steps into a central compartment with peripherals, and perhaps a non-linear part."""
    chain, peripherals = rng.integers(0, 4), rng.integers(0, 5)
    ini = {"tcl": np.log(rng.uniform(2, 9)), "v": rng.uniform(8, 25), "a": 0.3}
    lines, inflow, outflow = ["cl <- exp(tcl + e1)"], "0", "cl / v * central"
    if rng.random() < 0.4:
        ini["km"] = rng.uniform(20, 90)
        outflow += " * (0.5 + km / (km + central))"
    for i in range(chain):
        rate = "k0" if rng.random() < 0.6 else f"k{i}"
        ini.setdefault(rate, rng.uniform(0.4, 3))
        lines.append(f"d/dt(gut{i}) <- {inflow} - {rate} * gut{i}")
        inflow = f"{rate} * gut{i}"
    exchanges = []
    for i in range(peripherals):
        ini |= {f"q{i}": rng.uniform(2, 40), f"vp{i}": rng.uniform(3, 15)}
        exchanges.append(f"q{i} * (central / v - tissue{i} / vp{i})")
    lines.append(f"d/dt(central) <- {inflow} - {' - '.join([outflow, *exchanges])}")
    lines += [f"d/dt(tissue{i}) <- {flow}" for i, flow in enumerate(exchanges)]
    first, etas = "gut0" if chain else "central", "e1 ~ 0.05"
    for name, value in (("f", 0.7), ("alag", 0.9), (rng.choice(["dur", "rate"]), 1.6)):
        if rng.random() < 0.35:
            ini[f"t{name}"] = value * (40 if name == "rate" else 1)
            lines.append(f"{name}({first}) <- t{name} * exp(e2)")
            etas = "e1 ~ 0.05; e2 ~ 0.1"
    return model_of(
        "; ".join(f"{name} <- {float(x)!r}" for name, x in ini.items()) + "; " + etas, "\n".join(lines) + ERROR
    )


def random_doses(rng):
    doses = []
    for _ in range(rng.integers(1, 4)):
        repeats = rng.choice([{}, {"interval": 7.0, "additional": 3}, {"interval": 24.0, "steady_state": True}])
        infusion = rng.choice([{}, {}, {"duration": rng.uniform(0.5, 9)}, {"rate": rng.uniform(10, 80)}])
        where = rng.choice([None, "central"])
        doses.append(
            Dose(rng.uniform(40, 150), time=float(rng.choice([0, 0, 4.4])), compartment=where, **repeats, **infusion)
        )
    return doses


@pytest.mark.parametrize("seed", range(16))
def test_random_models_and_regimens(seed):
    rng = np.random.default_rng(seed)
    model, doses = random_model(rng), random_doses(rng)
    agree(model, doses, cycles=30)
    gradient_agrees(model, doses)


TMDD = model_of(
    "tkel <- log(0.05); kon <- 90; koff <- 0.5; r0 <- 2; kdeg <- 0.2; kint <- 0.1; v <- 3; a <- 0.3; e ~ 0.1",
    """d/dt(central) <- -exp(tkel + e) * central - kon * central * target + koff * bound * v
    d/dt(target) <- kdeg * (r0 - target) - kon * central / v * target + koff * bound
    d/dt(bound) <- kon * central / v * target - (koff + kint) * bound
    target(0) <- r0""" + ERROR,
)  # fmt: skip


@pytest.mark.parametrize("dose", [Dose(300), Dose(60, interval=100, steady_state=True)])
def test_a_stiff_system(dose):
    """An explicit method would need a million steps here, far beyond the driver's limit."""
    times = [0.1, 2, 24, 60, 99]
    agree(TMDD, dose, times, cycles=5)
    gradient_agrees(TMDD, dose, times, tolerance=1e-9)
    np.testing.assert_allclose(
        ours(TMDD, dose, times, 1, 1e-4)[0][0], scipy_profile(TMDD, dose, times, cycles=5), rtol=1e-3
    )


def test_binding_that_is_over_in_a_billionth_of_the_first_interval():
    """Both are at equilibrium long before the first time, so they have one profile."""
    fast, faster = (
        ours(TMDD.update(kon=90 * x, koff=0.5 * x), Dose(300), [0.5, 24, 60], 5, 1e-6)[0] for x in (1e3, 1e7)
    )
    np.testing.assert_allclose(faster, fast, rtol=1e-4)


OTHERS = {
    "transit": (
        "mtt <- 1.5; n <- 6.4; ka <- 2; cl <- 2",
        "d/dt(depot) <- transit(n, mtt, 0.8) - ka * depot\n d/dt(central) <- ka * depot - cl / v * central",
    ),
    "clearance that changes with time": (
        "cl <- 2; k <- 0.1",
        "d/dt(central) <- -cl * (2 - exp(-k * t)) * (1 + 0.3 * sin(t / 4)) / v * central",
    ),
    "a switch at an estimated time": ("cl <- 2; at <- 8", "d/dt(central) <- -ifelse(t < at, cl, 3 * cl) / v * central"),
    "an inflow and an initial amount": (
        "cl <- 2; r <- 3",
        "d/dt(central) <- r - cl / v * central\n central(0) <- 2 * r",
    ),
    "growth": ("k <- 0.2", "d/dt(central) <- k * central"),
    "an oscillation": ("k <- 0.8", "d/dt(central) <- -k * y - 0.01 * central\n d/dt(y) <- k * central"),
    "a cycle": (
        "k <- 1.2; cl <- 2",
        "d/dt(central) <- k * z - (k + cl / v) * central\n d/dt(y) <- k * (central - y)\n d/dt(z) <- k * (y - z)",
    ),
    "a Hill exponent on an empty compartment": (
        "k <- 0.4; hill <- 1.7",
        "d/dt(gut) <- -k * gut\n d/dt(y) <- k * (gut - y)\n"
        "d/dt(central) <- 9 * y^hill / (20^hill + y^hill) - k * central",
    ),
    "an accumulating amount": ("k <- 0.4", "d/dt(gut) <- -k * gut\n d/dt(central) <- k * gut"),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_kinds_of_equation(name):
    ini, body = OTHERS[name]
    model, dose = model_of(ini + "; v <- 20; a <- 0.3", body + ERROR), Dose(100, interval=10, additional=2)
    agree(model, dose)
    gradient_agrees(model, dose)


def test_steady_state_of_a_turnover_response_and_of_transit_absorption():
    turnover = model_of(
        "k <- 0.3; base <- 9; kout <- 0.08; a <- 0.3",
        """d/dt(x) <- -k * x\n d/dt(pool) <- kout * (base * 20 / (20 + x) - pool)\n pool(0) <- base
        d/dt(area) <- x\n y <- pool + 0 * area\n y ~ add(a)""",
    )
    ini, body = OTHERS["transit"]
    for model in (turnover, model_of(ini + "; v <- 20; a <- 0.3", body + ERROR)):
        agree(model, Dose(100, interval=12, steady_state=True, additional=1), cycles=22)
        gradient_agrees(model, Dose(100, interval=12, steady_state=True, additional=1))


def test_a_large_linear_system_against_the_matrix_exponential():
    rng = np.random.default_rng(1)
    out, back = 10 ** rng.uniform(-2, 2.5, (2, 7))
    matrix = np.diag([-0.3 - out.sum(), *-back])
    matrix[0, 1:], matrix[1:, 0] = back, out
    names = ["central", *(f"x{i}" for i in range(7))]
    lines = [
        f"d/dt({x}) <- " + " + ".join(f"{float(k)!r} * {y}" for k, y in zip(row, names, strict=True) if k)
        for x, row in zip(names, matrix, strict=True)
    ]
    f, _ = ours(model_of("v <- 20; a <- 0.3", "\n".join(lines) + ERROR), 100, TIMES)
    np.testing.assert_allclose(f[0], [5 * expm(matrix * time)[0, 0] for time in TIMES], rtol=1e-8)


def test_each_occasion_has_its_own_random_effect():
    model = model_of(
        "tk <- log(0.1); v <- 20; a <- 0.3; e ~ 0.09; again ~ 0.04 | occ",
        "d/dt(central) <- -exp(tk + e + again) * central" + ERROR,
    )
    doses = Dose(100, interval=10, additional=1)
    f, subjects = ours(model, doses, [4, 15], occasions=(0, 10))
    for row, z in zip(f, subjects, strict=True):
        first, second = (0.1 * np.exp(0.3 * z["e"] + 0.2 * z[name]) for name in ("again", "again#2"))
        np.testing.assert_allclose(row, [5 * np.exp(-4 * first), 5 * (1 + np.exp(-10 * first)) * np.exp(-5 * second)])
    gradient_agrees(model, doses, [4, 15], occasions=(0, 10))


def test_dosing_by_weight():
    model = model_of("cl <- 2; v <- 20; a <- 0.3", "d/dt(central) <- -cl / v * central" + ERROR)
    population = adm.Population(WT=adm.LogNormal(mean=80, sd=16))
    arm = arm_of(model, Dose(2, per="WT"), [3], population=population)
    moments = MomentProgram([(arm, 0)], adm.GaussHermite(9))(arm.layout.start())[0]
    np.testing.assert_allclose([moments.mean[0], moments.structural[0] ** 0.5], np.array([80, 16]) / 10 * np.exp(-0.3))

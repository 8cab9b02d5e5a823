import pickle
import subprocess
import sys

import numpy as np
import pytensor.tensor as pt
import pytest
from model_texts import defined, profiles, round_trip, structure, text

import admbayes as adm
from admbayes.model.library import library_names
from admbayes.model.signs import is_positive


@pytest.fixture
def model():
    return adm.parse_model(text("m <- 1; s <- 0.5; a + b ~ c(4, 1, 9); c ~ 2", "y <- m + a + b + c; y ~ add(s)"))


def test_update_returns_a_changed_copy(model):
    changed = model.update({"sd(a)": 3, "cor(b, a)": 0.5, "V(b)": 16}, m=1 / 3, c=0.1 + 0.2)
    assert changed.parameters == {"m": 1 / 3, "s": 0.5, "V(a)": 9, "V(b)": 16, "cov(a,b)": 6, "V(c)": 0.1 + 0.2}
    assert model.parameters == {"m": 1, "s": 0.5, "V(a)": 4, "V(b)": 9, "cov(a,b)": 1, "V(c)": 2}
    assert round_trip(model.update(changed.parameters)) == changed.structure
    assert [block.names for block in round_trip(model.update({"cov(a,c)": 1})).eta_blocks] == [("a", "b", "c")]


def test_fix(model):
    fixed = round_trip(model.fix("s", {"c": 3}, m=2))
    assert [(theta.value, theta.fixed) for theta in fixed.thetas] == [(2, True), (0.5, True)]
    assert [block.fixed for block in fixed.eta_blocks] == [False, True]
    assert round_trip(model.fix(a=0)).etas == ("b", "c")
    split = round_trip(model.fix({"cov(a,b)": 0}, ["V(a)"]))
    assert [(block.names, block.fixed) for block in split.eta_blocks][:2] == [(("a",), True), (("b",), False)]
    assert model.fix("a", "b", "cov(a,b)").structure.eta_blocks[0].fixed


@pytest.mark.parametrize(
    "change, reason",
    [
        (lambda m: m.update({"V(z)": 1}), "Choose from: m, s, V"),
        (lambda m: m.update(s=-1), "bounds"),
        (lambda m: m.update(m="high"), "must be a number"),
        (lambda m: m.update({"cov(a,b)": 7}), "positive definite"),
        (lambda m: m.update({"sd(a)": -1}), "negative"),
        (lambda m: m.update({"V(a)": 1, "a": 2}), "twice"),
        (lambda m: m.fix("a"), "one block"),
        (lambda m: m.with_units(cp="mg/L"), "output 'cp'"),
    ],
)
def test_bad_changes(model, change, reason):
    with pytest.raises(adm.InputError, match=reason):
        change(model)


def test_declarations_survive_pickling(model):
    declared = model.with_units(time="h", dose="µg", y="%").with_positive(y=True)
    declared.name = 'a "name"\nof mine'
    again = pickle.loads(pickle.dumps(declared))
    (output,) = again.structure.outputs
    assert (again.name, again.structure.dose_unit, output.unit, output.positive) == (declared.name, "µg", "%", True)


def test_python_and_text_make_the_same_model():
    m = adm.Model("renal")
    tcl, tv, b = m.theta("tcl", np.log(5)), m.theta("tv", np.log(50)), m.theta("bcrcl", 0.6)
    WT, CRCL = m.covariates("WT", "CRCL")
    cl = m.define("cl", pt.exp(tcl + m.eta("eta_cl", variance=0.05)) * (WT / 70) ** 0.75 * (CRCL / 90) ** b)
    m.observe("cp", m.compartments(cl=cl, v=pt.exp(tv) * WT / 70), add=m.theta("add_err", 0.08, lower=0))
    equation = "cl <- exp(tcl + eta_cl) * (WT / 70)^0.75 * (CRCL / 90)^bcrcl"
    assert round_trip(m) == structure(
        "tcl <- log(5); tv <- log(50); bcrcl <- 0.6; add_err <- 0.08; eta_cl ~ 0.05",
        f"{equation}; v <- exp(tv) * WT / 70; cp <- linCmt(); cp ~ add(add_err)",
    )
    assert equation in str(m) and "tcl <- log(5)" in str(m)


def test_python_says_the_rest_of_what_text_can():
    m = adm.Model(time_unit="h")
    k, s = m.theta("k", 1, upper=9, label="Rate"), m.theta("s", 0.2, fixed=True)
    a, b = m.etas("a", "b", covariance=[[1, 0.5], [0.5, 2]], level="occasion")
    gut, x = m.states("gut", "x")
    m.ode(gut, m.transit(gut, 3, k) - k * gut)
    m.ode("x", gut - pt.switch(m.time > 2, x, m.tad(gut)), initial=a)
    m.dosing(x, bioavailability=pt.sigmoid(b), lag=s, duration=m.dose / m.podo())
    m.observe("x", x, add=s, prop=k, power=0.5, summed_sd=True, df=5, ar=s, unit="mg", positive=False)
    m.observe("z", x * 2, transform="logitNorm", add=s, high=10)
    m.observe("r", pt.sigmoid(x), family="binom", size=3)
    m.observe("o", [s, s], family="ordinal", scores=[0, 1, 5])
    assert round_trip(m) == structure(
        'k <- c(-Inf, 1, 9); label("Rate"); s <- fix(0.2); a + b ~ c(1, 0.5, 2) | occ',
        """d/dt(gut) <- transit(3, k) - k * gut; d/dt(x) <- gut - ifelse(t > 2, x, tad(gut)); x(0) <- a
        f(x) <- expit(b); alag(x) <- s; dur(x) <- dose / podo(); z <- x * 2
        x ~ add(s) + pow(k, 0.5) + combined1() + t(5) + ar(s); z ~ logitNorm(s, 0, 10)
        r ~ binom(3, expit(x)); o ~ c(s = 0, s = 1, 5)""",
        'units <- list(time = "h", x = "mg"); positive <- list(x = FALSE)',
    )


def test_pytensor_functions_keep_their_values():
    import pymc as pm

    m = adm.Model()
    x = m.theta("x", 0.3)
    unary = "exp log log1p sqrt abs tanh arctan erf erfc gammaln gamma floor ceil sqr sign log10 expm1 softplus"
    quantities = [getattr(pt, name)(x) for name in unary.split()]
    quantities += [pm.math.invlogit(x), pm.math.logit(x), pm.math.invprobit(x), pm.math.probit(x), pt.clip(x, 0.5, 1)]
    quantities += [
        pt.maximum(x, 1),
        (x > 0) & ~(x >= 1),
        pt.neq(x, 1) * 2,
        7 % x,
        2**-x,
        pt.add(x, x, 1),
        np.exp(1) / x,
    ]
    for number, quantity in enumerate(quantities):
        m.define(f"q{number}", quantity)
    m.observe("y", x, family="beta", size=4)
    parsed = round_trip(m)
    import pytensor

    expected = pytensor.function([x], quantities, mode=pytensor.compile.Mode("py", None))(0.3)
    assert [defined(parsed, f"q{n}") for n in range(len(quantities))] == pytest.approx([float(e) for e in expected])


@pytest.mark.parametrize(
    "build, reason",
    [
        (lambda m, x: m.theta("x", 2), "already a theta"),
        (lambda m, x: m.theta("a b", 2), "cannot be a name"),
        (lambda m, x: m.define("y", adm.Model().theta("z", 1)), "another model"),
        (lambda m, x: m.define("y", pt.dscalar("z")), "not a number or a part"),
        (lambda m, x: m.define("y", pt.stack([x, x]).sum()), "cannot be used"),
        (lambda m, x: m.compartments(cl=x, v=x, kaa=x), "`kaa`"),
        (lambda m, x: m.observe("y", x, family="pois", add=x), "'add'"),
        (lambda m, x: m.observe("y", x, transform="boxCox", add=x), "shape="),
        (lambda m, x: (m.observe("y", m.state("s"), add=x), m.structure), "no equation"),
        (lambda m, x: m.structure, "no output"),
    ],
)
def test_builder_refusals(build, reason):
    m = adm.Model()
    with pytest.raises(adm.InputError, match=reason):
        build(m, m.theta("x", 1))


@pytest.mark.parametrize("name", library_names())
def test_library_models_solve_and_round_trip(name):
    parsed = round_trip(adm.library_model(name))
    for output, profile in zip(parsed.outputs, profiles(parsed, [1, 6, 24]), strict=True):
        assert np.isfinite(profile).all()
        assert is_positive(parsed, output) == (output.name == "cp" or name.startswith("turnover"))
        if output.name == "response" and name.startswith("turnover"):
            rises = name.endswith(("inhibit_loss", "stimulate_production"))
            assert (profile[1] > 100) == rises


def test_an_unknown_library_model_gets_the_list():
    with pytest.raises(adm.InputError, match="oral_2cmt"):
        adm.library_model("oral2")


def test_reading_text_does_not_import_pytensor():
    script = "import sys, admbayes; admbayes.library_model('iv_1cmt'); sys.exit('pytensor' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_equality_with_a_number_compares_values():
    m = adm.Model()
    sex, x = m.covariate("SEX"), m.theta("x", 1)
    m.observe("y", pt.switch(sex == 1, x, 2 * x), add=0.1)
    assert "ifelse(SEX == 1, x, 2 * x)" in m.to_nlmixr2()
    with pytest.raises(TypeError):
        bool(sex != 1)  # a Python `if` would give one branch to every subject

import math

import numpy as np
import pytest
from model_texts import defined, profiles, round_trip, structure, text, theta, value
from scipy import special, stats

import admbayes as adm
from admbayes.model.expression import ONE, ZERO
from admbayes.model.structure import ARM_DOSE, TIME, Theta

NAMED_ALIKE = "tan asin atan sinh cosh tanh asinh atanh expm1"
AS_WRITTEN = """\ufefflibrary(nlmixr2)
# A header with "quotes", a { and a µ
one.cmt = function()
{
  description <- paste("a # that is no comment",
                       'and a } \\' ', sep = " ")
  units <- list(time = "h", dosing = "mg", concentration = "ng/mL")
  population <- list(n = 12L, race = c(White = 80, `Not given` = 20), note = NULL, ages = 18:65, x = a$b[1],)
  ini({
    tka <- log(1.5 * 2); label("Absorption \\"rate\\"")   # trailing
    tcl = log(c(0, 2.7, 100))
    label("Clearance")
    tv <- fixed(3.45) ; backTransform("exp")
    b <- c(-1, .5e0, 2)
    add.sd <- 0.7;;
    eta.ka ~ 0.6
    eta.cl +
      eta.v ~ c(0.3,
                0.05, 0.1)
  })
  model({
    ka = exp(tka + eta.ka)
    cl <- exp(tcl + eta.cl) *
      # a comment inside a statement
      (WT
       / 70) ** b
    v ~ exp(tv + eta.v)
    if (SEX == 1 && WT > 50)
    {
      v <- v * 2
    }
    else if (!SEX) v <- v / 2
    d/dt(depot) = -ka * depot; d / dt(center) <- -d/dt(depot) - cl / v * center
    Cc <- center / v
    Cc ~ add(add.sd)
  })
}
fit <- nlmixr2(one.cmt, theo_sd, est = "saem")
"""


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_text_as_people_write_it(ending):
    model = adm.parse_model(AS_WRITTEN.replace("\n", ending))
    parsed = round_trip(model)
    assert model.name == "one.cmt"
    assert parsed.thetas == (
        Theta("tka", np.log(3), label='Absorption "rate"'),
        Theta("tcl", np.log(2.7), upper=np.log(100), label="Clearance"),
        Theta("tv", 3.45, fixed=True),
        Theta("b", 0.5, -1, 2),
        Theta("add.sd", 0.7, 0),
    )
    assert [block.covariance for block in parsed.eta_blocks] == [((0.6,),), ((0.3, 0.05), (0.05, 0.1))]
    assert set(parsed.covariates) == {"WT", "SEX"}
    assert (parsed.time_unit, parsed.dose_unit, parsed.outputs[0].unit) == ("h", "mg", "ng/mL")
    volumes = defined(parsed, "v", SEX=np.array([1, 1, 0]), WT=np.array([70, 40, 70]))
    assert volumes == pytest.approx(math.exp(3.45) * np.array([2, 1, 0.5]))
    change = value(parsed, parsed.compartments[1].derivative, depot=10, center=4, SEX=1, WT=35)
    assert change == pytest.approx(30 - 2.7 * 0.5**0.5 / math.exp(3.45) * 4)


@pytest.mark.parametrize(
    "formula, expected",
    {
        "-x^2": -0.09, "2^-x": 2**-0.3, "2^x^2": 2**0.09, "(-2)^(x > 0)": -2, "1 - x - 2": -1.3, "1 - (x - 2)": 2.7,
        "6 / x / 2": 10, "6 / (x / 2)": 40, "-(x * 2) - -x": -0.3, "x<-0 + 1": None, "7 %% x * 2": 0.2,
        "7 %/% x": 23, "(x > 0) + (x >= 0.3) + (x < 0.3) + (x != 1)": 3, "x & 5": 1, "x > 1 | x < 0": 0,
        "!x > 1": 1, "x %in% c(1, 0.3)": 1, "ifelse(x > 1, 2, 3)": 3, "if (x) 4 else 5": 4,
        "max(x, 1, 2) + min(x, 1)": 2.3, "expit(x, 2, 5)": 2 + 3 * special.expit(0.3),
        "logit(x, 0, 2)": special.logit(0.15), "probitInv(x)": stats.norm.cdf(0.3), "qnorm(x)": stats.norm.ppf(0.3),
        "log10(x)": math.log10(0.3), "log(x, 2)": math.log2(0.3), "gamma(x)": math.gamma(0.3),
        "lfactorial(x)": math.lgamma(1.3), "erf(x)": math.erf(0.3), "erfc(x)": math.erfc(0.3),
        "ceil(x) + round(x * 9) + trunc(-x) + sign(-x)": 3, "cos(2 * pi * x)": math.cos(0.6 * math.pi),
        "softplus(x)": math.log1p(math.exp(0.3)), "base::exp(x)": math.exp(0.3),
        **{f"{name}(-x)": getattr(math, name)(-0.3) for name in NAMED_ALIKE.split()},
    }.items(),
)  # fmt: skip
def test_arithmetic_is_rs(formula, expected):
    if expected is None:
        with pytest.raises(adm.InputError, match="assignment"):
            structure("x <- 0.3", f"y <- {formula}; y ~ add(1)")
    else:
        assert defined(structure("x <- 0.3", f"y <- {formula}; y ~ add(1)"), "y") == pytest.approx(expected)


# The matrices are lotri's.
@pytest.mark.parametrize(
    "block, expected",
    {
        "a + b ~ cor(0.3, 0.5, 0.2)": [0.3, 0.1224745, 0.2],
        "a + b ~ sd(0.3, 0.01, 0.2)": [0.09, 0.01, 0.04],
        "a + b ~ fix(sd(cor(0.3, 0.5, 0.2)))": [0.09, 0.03, 0.04],
        "a + b ~ chol(0.3, 0.1, 0.2)": [0.09, 0.03, 0.05],
        "a ~ 1; b ~ c(0.1, 2)": [1, 0.1, 2],
        "a + b ~ c(1, 0.1, 2) | occ": [1, 0.1, 2],
    }.items(),
)
def test_blocks(block, expected):
    (found,) = structure(block, "y <- a + b; y ~ add(1)").eta_blocks
    assert np.array(found.covariance)[np.tril_indices(2)] == pytest.approx(expected)
    assert (found.fixed, found.level) == ("fix" in block, "occasion" if "occ" in block else "subject")


def test_zero_variances_and_covariances_are_not_estimated():
    parsed = structure("a ~ fix(0); b + c + d ~ c(1, 0, 2, 0, 0, 0)", "y <- a + b + c + d; y ~ add(1)")
    assert [block.names for block in parsed.eta_blocks] == [("b",), ("c",)]
    assert value(parsed, parsed.outputs[0].prediction, b=1, c=2) == 3


@pytest.mark.parametrize("written", ["fix(0, 1, 2)", "fix(c(0, 1, 2))", "c(0, fix(1), 2)", "c(0, 1, 2, fixed)"])
def test_fixed_with_bounds(written):
    assert structure(f"a <- {written}", "y <- a; y ~ add(1)").thetas == (Theta("a", 1, 0, 2, True),)


# Concentrations at 0.5, 2 and 9 h after 100 mg, from rxode2 5.0.1.
@pytest.mark.parametrize(
    "parameters, expected",
    {
        "cl=2;v=10": [9.04837418, 6.70320046, 1.65298888],
        "ka=1.1;CL=2;V2=10;Q=3;V3=30": [3.7058418, 4.86800482, 1.0278154],
        "CL=2;V1=10;Q2=3;V2=30;Q3=1;V3=70": [7.43991336, 3.28783054, 0.664053063],
        "cl=2;v=10;q=3;vp=30;q2=1;vp2=70;gamma=2": [7.43991336, 3.28783054, 0.664053063],
        "cl=2;vc=10;cld=3;vt=30": [7.81928103, 3.97541345, 0.9417471],
        "cl=2;v=10;q=3;vss=45": [7.81487711, 3.93544015, 0.85300368],
        "cl1=2;v1=10;cl2=3;v2=30": [7.81928103, 3.97541345, 0.9417471],
        "kel=0.2;v=10;k12=0.3;k21=0.1;k13=0.05;k31=0.01": [7.62700794, 3.61263465, 0.775599543],
        "ka=1.1;k=0.2;v=10;k23=0.3;k32=0.1": [3.7058418, 4.86800482, 1.0278154],
        "alpha=1;beta=0.1;k21=0.3;v=10": [6.83130385, 2.87200943, 0.904447987],
        "alpha=1;beta=0.1;aob=3;v=10": [6.92705351, 3.06184151, 1.01734972],
        "alpha=1;beta=0.1;A=0.08;B=0.02": [6.75470413, 2.72014377, 0.814126598],
        "alpha=1;beta=0.1;v=10;B=0.02": [7.96776545, 2.99081434, 0.814373418],
        "alpha=1;beta=0.1;gamma=0.02;A=0.08;B=0.02;C=0.01": [7.74475396, 3.68093321, 1.64939681],
    }.items(),
)
def test_lincmt_equals_rxode2(parameters, expected):
    assert profiles(structure("", f"{parameters}; linCmt() ~ add(1)"), [0.5, 2, 9])[0] == pytest.approx(expected, 1e-6)


def test_lincmt_reads_thetas_and_mixes_with_odes():
    parsed = structure(
        "ka <- fix(1); cl <- 2; V <- 10; e ~ 0.1",
        "vc <- V * exp(e); q <- 1; vp <- 2; d/dt(ce) <- linCmt() - ce; alag(depot) <- 1 / ka; ce ~ add(1)",
    )
    assert [c.name for c in parsed.compartments] == ["depot", "central", "peripheral1", "ce"]
    assert value(parsed, parsed.compartments[3].derivative, central=20, ce=0.5, e=math.log(2)) == pytest.approx(0.5)


@pytest.mark.parametrize("extra", ["", "f(depot) <- 0"])
def test_transit_gives_the_dose_once(extra):
    equations = "d/dt(depot) <- transit(3.5, 1.2, 0.8) - 1.1 * depot; d/dt(central) <- 1.1 * depot - 0.2 * central"
    parsed = structure("", f"{equations}; {extra}; cp <- central / 10; cp ~ add(1)")
    rxode2 = [0.0663167382, 3.8234340055, 2.0660058651]
    assert profiles(parsed, [0.5, 2, 9])[0] == pytest.approx(rxode2, 1e-6)


def test_dosing_properties_and_compartment_order():
    parsed = structure(
        "a <- 1; b <- 2",
        """cmt(gut); d/dt(x) <- gut - podo() * x; d/dt(gut) <- -gut; x(0) <- a; lag(gut) <- b; dur(x) <- b
        rate(gut) <- a; if (FED) F(gut) <- 0.5; y <- x * tad(gut); y ~ add(1); cmt(y)""",
    )
    gut, x = parsed.compartments
    assert (gut.name, gut.lag, gut.rate, gut.duration) == ("gut", theta("b"), theta("a"), None)
    assert (x.initial, x.duration, x.bioavailability, x.lag) == (theta("a"), theta("b"), ONE, ZERO)
    assert list(value(parsed, gut.bioavailability, FED=np.array([0, 1]))) == [1, 0.5]
    assert defined(parsed, "y", x=2, time=5, last_dose_time=1) == 8


def test_time_dose_and_reassigned_covariates():
    parsed = structure("", "a <- t; b <- TIME; dose <- DOSE * 2; if (WT > 90) WT <- 90; y <- dose * WT; y ~ add(1)")
    assert [expr for _, expr in parsed.definitions[:3]] == [TIME, TIME, ARM_DOSE * 2]
    assert list(defined(parsed, "y", dose=1, WT=np.array([50, 120]))) == [100, 180]


def test_separate_ifs_may_cover_the_cases_between_them():
    parsed = structure("a <- 1; b <- 2", "if (SEX == 0) y <- a; if (SEX == 1) y <- b; y ~ add(1)")
    np.testing.assert_equal(defined(parsed, "y", SEX=np.array([0, 1, 2])), [1, 2, np.nan])


def test_a_covariate_that_no_output_needs_is_not_asked_for():
    assert structure("a <- 1", "bmi <- WT / HT^2; y <- a * WT; y ~ add(1)").covariates == ("WT",)


def test_a_listed_covariate_is_never_taken_for_a_slip():
    assert structure("a <- 1", "cl <- exp(a); y <- cl * CL; y ~ add(1)", 'covariates <- c("CL")').covariates == ("CL",)


@pytest.mark.parametrize(
    "line, expected",
    {
        "add(a) + prop(b) + combined1()": {"add": "a", "prop": "b", "summed_sd": True},
        "pow(a, b) + dnorm()": {"prop": "a", "power": "b", "family": "normal"},
        "lnorm(NA) + prop(a) + combined2()": {"add": ZERO, "prop": "a", "transform": "lnorm"},
        "propT(a) + dt(5) + ar(b)": {"prop": "a", "family": "t", "ar": "b"},
        "yeoJohnson(b) + add(a)": {"shape": "b", "transform": "yeoJohnson"},
        "probitNorm(a, -1, 5)": {"add": "a", "low": -1, "high": 5},
        "propF(a, WT)": {"power": ZERO},
        "dpois(y)": {"family": "pois"},
        "dbinom(y)": {"family": "binom", "size": ONE},
        "dnbinomMu(a, y)": {"family": "nbinom", "size": "a"},
        "dbeta(a, b)": {"family": "beta"},
        "c(a, b)": {"scores": (1, 2, 3)},
        "c(a = 0, b = 0.5, 4)": {"scores": (0, 0.5, 4)},
    }.items(),
)
def test_residual_spellings(line, expected):
    (output,) = structure("a <- fix(0.2); b <- fix(0.3)", f"y <- exp(-time); y ~ {line} | pd").outputs
    assert output.name == "pd"
    for field, wanted in expected.items():
        assert getattr(output.residual, field) == (theta(wanted) if wanted in ("a", "b") else wanted)


def test_ordinal_probabilities_may_be_compartments():
    parsed = structure("k <- 1", "d/dt(well) <- -k * well; well(0) <- 1; y ~ c(well = 0, 10)")
    assert profiles(parsed, [1], amount=0)[0] == pytest.approx(10 * (1 - math.exp(-1)))


def test_natural_bounds():
    parsed = structure(
        "a <- 0.2; rho <- 0.3; p <- 0.4; k <- 3; mu <- 2; s <- 0.1; lam <- 1; q <- 0.5",
        "y <- time; y ~ add(a) + ar(rho); r ~ binom(5, p); n ~ nbinomMu(k, mu); y ~ add(s) + var() + boxCox(lam) | z"
        "; m ~ nbinom(k, q)",
    )
    positive, unit, free = (0, math.inf), (0, 1), (-math.inf, math.inf)
    assert [(t.lower, t.upper) for t in parsed.thetas] == [positive, unit, unit, *[positive] * 3, free, unit]


def test_files(tmp_path):
    path = tmp_path / "my model.R"
    path.write_bytes(("# µg/L\n" + text("a <- 1", "y <- a; y ~ add(1)")).encode("latin-1"))
    model = adm.read_model(path)
    assert model.name == "my model" and round_trip(model).thetas == (Theta("a", 1),)
    path.write_text(text("a <- 1", "y <- foo(a); y ~ add(1)"))
    with pytest.raises(adm.InputError, match="my model.R: Line 3"):
        adm.read_model(path)
    path.write_text(text("a <- 1", "y <- a; y ~ add(1)"), encoding="utf-16")
    with pytest.raises(adm.InputError, match="UTF-8"):
        adm.read_model(path)
    with pytest.raises(adm.InputError, match="No such file"):
        adm.read_model(tmp_path / "absent.R")

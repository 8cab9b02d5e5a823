import math

import numpy as np
import pytest
from model_texts import structure, value

from admbayes.model.roles import covariate_effects, estimated_covariates, eta_roles, roles
from admbayes.model.signs import is_positive


def clearance(equations):
    """A model around `equations`, with whichever of the thetas a, b and h they use."""
    words = set("".join(c if c.isalnum() else " " for c in equations).split())
    ini = "".join(f"{name} <- 0.5; " for name in "abh" if name in words)
    return structure(
        f"{ini} fx <- fix(0.75); tv <- 3; tq <- 1; e ~ fix(0.1)",
        f"""{equations}; v <- exp(tv) * BSA; q <- exp(tq); k <- (cl + q) / v
        d/dt(x) <- -k * x; cp <- x / v; cp ~ prop(0.1)""",
    )


@pytest.mark.parametrize(
    "equations, kinds, estimated",
    [
        ("cl <- exp(a + e) * (WT / 70)^0.75", "log", ""),
        ("cl <- exp(a + fx * log(WT / 70) + e) * CRCL / 90", "log", ""),
        ("cl <- a * (WT / 70)^fx * exp(e)", "positive", ""),
        ("cl <- exp(a) * (1 + fx * SEX)", "log", ""),
        ("cl <- exp(a); if (SEX == 1) cl <- cl * 0.8", "log", ""),
        ("cl <- (a + b) * WT", "additive additive", ""),
        ("cl <- exp(a + b * SEX + e) * WT", "log coefficient", "SEX"),
        ("size <- (WT / 70)^b; tvcl <- exp(a) * size; cl <- tvcl * exp(e)", "log coefficient", "WT"),
        ("lcl <- a + b * (AGE - 40) / 10 + e; cl <- exp(lcl)", "log coefficient", "AGE"),
        ("cl <- a * (1 - b * (RACE == 2)) * WT", "positive coefficient", "RACE"),
        ("cl <- a * b^SEX", "positive positive", "SEX"),
        ("if (ORAL) cl <- expit(a) else cl <- 1", "logit", "ORAL"),
        ("cl <- exp(a); if (SEX == 1) cl <- cl * (1 + b)", "log coefficient", "SEX"),
        ("if (SEX == 1) cl <- exp(a + b) else cl <- exp(a)", "log coefficient", "SEX"),
        ("cl <- exp(a + ifelse(SEX, 0, b))", "log coefficient", "SEX"),
        ("if (SEX == 1) cl <- exp(a) * WT else cl <- exp(b) * WT", "log log", "SEX"),
        ("if (SEX == 1) cl <- exp(a); if (SEX == 0) cl <- exp(b)", "log log", "SEX"),
        ("cl <- exp(a) * SEX + exp(b) * (1 - SEX)", "log log", "SEX"),
        ("r <- exp(a) * CRCL; n <- exp(b); cl <- (r + n) * exp(e)", "log log", "CRCL"),
        ("cl <- a * PMA^h / (b^h + PMA^h)", "positive positive exponent", "PMA"),
        ("cl <- a * AGE / (b + AGE)", "positive positive", "AGE"),
        ("cl <- exp(a) * (dose / WT)^h", "log exponent", ""),
    ],
)
def test_roles_and_estimated_covariates(equations, kinds, estimated):
    parsed = clearance(equations)
    found = roles(parsed)
    assert " ".join(found[name].kind for name in "abh" if name in found) == kinds
    assert estimated_covariates(parsed) == set(estimated.split())
    assert covariate_effects(parsed) == [("cl", covariate) for covariate in estimated.split()]
    assert (found["tv"].definition, found["tq"].definition) == ("v", "q") and "fx" not in found


@pytest.mark.parametrize(
    "formula, expected",
    [
        ("exp(a + b * (Z - 40) / 10)", [-4, 3]),
        ("exp(a) * (Z / 35 + 1)^b", [0, math.log(3)]),
        ("a * (1 - Z * b)", [0, -70]),
        ("exp(a + ifelse(Z > 0, 0, b))", [1, 0]),
    ],
)
def test_what_a_coefficient_multiplies(formula, expected):
    parsed = clearance(f"cl <- {formula}")
    assert value(parsed, roles(parsed)["b"].multiplies, Z=np.array([0, 70])) == pytest.approx(expected)


def test_roles_in_a_response_model():
    parsed = structure(
        """base <- 9; top <- 2; half <- 3; n <- 1.5; fr <- 0; pr <- 0; w <- c(0, 0.5, 1); slope <- 1; decay <- 0.1
        s <- 1; p <- 0.5; sex <- 2; e1 ~ 1; e2 ~ 1; e3 ~ 1""",
        """share <- expit(fr + e1, 2, 5); emax <- top * exp(e2); e0 <- base + e3 + sex * SEX
        y <- e0 + emax * dose^n / (half^n + dose^n) * share * phi(pr) * w + slope * time * exp(-decay * time)
        y ~ pow(s, p)""",
    )
    found = roles(parsed)
    assert " ".join(role.kind for role in found.values()) == (
        "additive additive positive exponent logit probit bounded additive positive residual residual additive"
    )
    assert (found["fr"].low, found["fr"].high, found["fr"].definition) == (2, 5, "share")
    assert (found["s"].term, found["p"].term, found["s"].output) == ("prop", "power", "y")
    assert [(r.kind, r.definition) for r in eta_roles(parsed).values()] == [
        ("logit", "share"), ("log", "emax"), ("additive", "e0")
    ]  # fmt: skip
    assert covariate_effects(parsed) == [("e0", "SEX")]


@pytest.mark.parametrize(
    "equations, expected",
    {
        "y <- 1000 * cp; y ~ add(1)": True,
        "d/dt(y) <- cl * cp; y ~ add(1)": True,
        "d/dt(y) <- k * (cp - y); y ~ add(1)": True,
        "d/dt(m) <- k * cp^a / (1 + cp^a) - k * m; y <- m / v; y ~ add(1)": True,
        "y <- cp + k * cp / (1 + cp); y ~ prop(0.1)": True,
        "d/dt(y) <- k * (1 - a * cp / (1 + cp)) - k * y; y(0) <- b; y ~ add(1)": True,
        "y <- exp(b) * (1 - expit(a) * cp / (k + cp)); y ~ add(1)": True,
        "y <- exp(b) * (WT / 70)^a + k * dose / (k + dose); y ~ add(1)": True,
        "d/dt(y) <- k - k * (1 + cp) * y; y(0) <- b * (1 + a * SEX) * WT^a; y ~ add(1)": True,
        "y <- b - a * time; y ~ lnorm(1)": True,
        "y <- a; y ~ logitNorm(1)": True,
        "y ~ beta(k, v)": True,
        "y <- a; y ~ logitNorm(1, -1, 1)": False,
        "y ~ pois(k)": False,
        "y <- log(cp); y ~ add(1)": False,
        "y <- -cp; y ~ add(1) + prop(0.1)": False,
        "y <- k * cp; y ~ add(1)": False,
        "y <- exp(b) - k * cp / (1 + cp); y ~ add(1)": False,
        "y <- k * dose / (1 + dose); y ~ add(1)": False,
        "y <- k * (1 - exp(-k * time)); y ~ add(1)": False,
        "d/dt(r) <- k - k * (1 + cp) * r; r(0) <- 1; y <- r - 1; y ~ add(1)": False,
        "d/dt(y) <- -a * cp - k * y; y ~ add(1)": False,
        "d/dt(y) <- k * (a * cp / (1 + cp) - y); y ~ add(1)": False,
        "d/dt(y) <- -k; y(0) <- exp(b); y ~ add(1)": False,
    }.items(),
)
def test_signs(equations, expected):
    parsed = structure(
        "a <- 0.5; b <- 3; tk <- 0; tv <- 1",
        f"k <- exp(tk); v <- exp(tv); cl <- 2; cp <- linCmt(); {equations}; z <- a + b + k + v; z ~ add(1)",
    )
    assert is_positive(parsed, parsed.outputs[0]) == expected


def test_a_declared_sign_wins():
    parsed = structure("a <- 1", "y <- a; z <- exp(a); y ~ add(1); z ~ add(1)", "positive <- list(y = TRUE, z = F)")
    assert [is_positive(parsed, name) for name in "yz"] == [True, False]

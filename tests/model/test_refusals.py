import contextlib
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from model_texts import round_trip, structure, text

import admbayes as adm
from admbayes.model.library import library_folder
from admbayes.model.roles import covariate_effects, eta_roles
from admbayes.model.signs import is_positive

Y = "y <- a; y ~ add(1)"


@pytest.mark.parametrize(
    "ini, equations, line, reason",
    [
        ("a <- c(2, 1, 3)", Y, 2, "bounds"),
        ("a <- log(-1)", Y, 2, "finite"),
        ("a <- b", Y, 2, "made of numbers"),
        ("a <- 1; a ~ 1", Y, 2, "already declared"),
        ("a <- 1; b <- 2", Y, 2, "`b` is estimated, but no output"),
        ("a <- 1; e ~ 2", Y, 2, "`e` is estimated, but no output"),
        ("a ~ -1", Y, 2, "negative"),
        ("a + b ~ c(1, 2, 1)", Y, 2, "positive definite"),
        ("a + b ~ c(1, 1)", Y, 2, "needs 3"),
        ("a + b ~ c(fix(1), 0.1, 1)", Y, 2, "part of a block"),
        ("a ~ 1 | occ; b ~ 1 | site", Y, 2, "one level"),
        ("time <- 1", Y, 2, "reserved"),
        ("a <- -1", "y <- time; y ~ add(a)", 2, "bounds 0"),
        ("a <- 1", "y <- a / v\n v <- 2; y ~ add(1)", 3, "used before line 4"),
        ("a <- 1", "cl <- a\n y <- CL * cl; y ~ add(1)", 4, "Did you mean `cl`"),
        ("a <- 1", "d/dt(central) <- -a * centrl; central ~ add(1)", 3, "Did you mean `central`"),
        ("a <- 1", "y <- a + eta.v; y ~ add(1)", 3, "not declared"),
        ("a <- 1", "y <- a\n + 2; y ~ add(1)", 4, "end that line with the operator"),
        ("a <- 1", "y <- a 2", 3, "unexpected `2`"),
        ("a <- 1", "y <- (a", 3, "is open"),
        ("a <- 1", "y <- a − 1", 3, "cannot read"),
        ("a <- 1", "y <- system('ls')", 3, "function 'system'"),
        ("a <- 1", "y <- a * (SEX == 'F')", 3, "category as a number"),
        ("a <- 1", "y <- a + rxnorm()", 3, "random"),
        ("a <- 1", "y <- a * AMT", 3, "records"),
        ("a <- 1", "for (i in 1:2) y <- a", 3, "loops"),
        ("a <- 1", "if (SEX) y <- a\n y ~ add(1)", 4, "no value"),
        ("a <- 1", "y <- a; if (SEX) y ~ add(1)", 3, "inside `if`"),
        ("a <- 1", "d/dt(x) <- -x; f(gut) <- a", 3, "compartment 'gut'"),
        ("a <- 1", "d/dt(x) <- -x; f(x) <- a * x; x ~ add(1)", 3, "amount"),
        ("a <- 1", "cl <- a; v <- 1; f(depot) <- 1; linCmt() ~ add(1)", 3, "needs ka"),
        ("a <- 1", "cl <- a; v <- 1; q <- 1; linCmt() ~ add(1)", 3, "peripheral volume"),
        ("a <- 1", "cl <- a; v <- 1; cp <- linCmt()\n ka <- 1; cp ~ add(1)", 3, "`ka` is used before"),
        ("a <- 1", "y ~ add(a)", 3, "not defined"),
        ("a <- 1", "y <- 1; y ~ porp(a)", 3, "Did you mean 'prop'"),
        ("a <- 1", "y <- 1; y ~ prop(a) + pow(a, 1)", 3, "Keep one"),
        ("a <- 1", "y <- 1; y ~ add(a); y ~ prop(a)", 3, "two residual"),
        ("a <- 5", "y <- 1; y ~ add(1) + t(a)", 3, "degrees of freedom"),
        ("a <- 1", "y <- 1; y ~ add(a) + t(2)", 3, "over 2"),
        ("a <- 1", "y <- 1; y ~ lnorm(a) + t(5)", 3, "finite mean"),
        ("a <- 1", "y <- 1; y ~ lnorm(a) + ar(0.5)", 3, "untransformed"),
        ("a <- 1", "y <- 1; y ~ add(a) + dcauchy()", 3, "no mean"),
        ("a <- 1", "y ~ binom(a, 0.5)", 3, "number of trials"),
        ("a <- 1", "y ~ pois(a) + add(1)", 3, "own variance"),
        ("a <- 1", "ll(y) ~ -a", 3, "no mean or variance"),
    ],
)
def test_refusals_name_the_line_and_the_reason(ini, equations, line, reason):
    with pytest.raises(adm.InputError, match=f"^Line {line}: .*{re.escape(reason)}"):
        adm.parse_model(text(ini, equations))


@pytest.mark.parametrize("after", [" |> ini(a = 2)", "\nm <- m %>% ini(a = 2)", "\nn <- " + text("", "y ~ pois(1)")])
def test_a_change_outside_the_function_is_not_passed_over(after):
    with pytest.raises(adm.InputError):
        adm.parse_model("m <- " + text("a <- 1", Y) + after)


OVERSIZED = {
    "characters": "#" * 600_000 + "\n",
    "brackets": "y <- " + "(" * 5000 + "a" + ")" * 5000,
    "signs": "y <- " + "-" * 5000 + "a",
    "powers": "y <- " + "a^" * 5000 + "a",
    "branches": "if (a) y <- 1 else " * 3000 + "y <- 2",
    "tokens": "y <- a" + "+a" * 60_000,
    "operations": "y <- a" + "+a" * 21_000,
    "states": "y <- a;" + "".join(f"d/dt(x{i}) <- 1;" for i in range(201)),
    "covariates": "y <- a" + "".join(f"+X{i}" for i in range(101)),
}


@pytest.mark.parametrize("kind", OVERSIZED)
def test_limits(kind):
    with pytest.raises(adm.InputError, match="the limit"):
        adm.parse_model(text("a <- 1", OVERSIZED[kind] + "; y ~ add(1)"))


@pytest.mark.parametrize(
    "equations",
    ["y <- a" + "+a" * 3000, "y <- a;" + "y <- exp(y) * y;" * 1500, "y <- " + "exp(" * 90 + "a" + ")" * 90],
    ids=["long", "doubling", "nested"],
)
def test_large_models_within_the_limits_work(equations):
    parsed = structure("a <- 1", equations + "; y ~ add(1)")
    assert not covariate_effects(parsed) and is_positive(parsed, "y") == ("exp(exp" in equations)


def read_or_refuse(source):
    with contextlib.suppress(adm.InputError):
        model = adm.parse_model(source)
        try:
            parsed = round_trip(model)
        except adm.InputError as error:
            raise AssertionError(model.to_nlmixr2()) from error
        covariate_effects(parsed), eta_roles(parsed), [is_positive(parsed, output) for output in parsed.outputs]


def fuzz(examples):
    return settings(max_examples=examples, derandomize=True, database=None, deadline=None)


SOURCES = [re.findall(r'"[^"]*"|[\w.]+|<-|[^ ]', p.read_text()) for p in sorted(library_folder().glob("*.R"))]
PIECES = "( ) { } , ; ~ <- = + - * / ^ | ! == if else c fix 0 1 -1 NA Inf t WT cp v central linCmt() '' # $ `"
EDITS = st.tuples(st.integers(0, 10_000), st.integers(0, 2), st.sampled_from(["", "\n", *PIECES.split()]))


@fuzz(500)
@given(st.sampled_from(SOURCES), st.lists(EDITS, min_size=1, max_size=3))
def test_damaged_models_are_read_or_refused(tokens, edits):
    tokens = list(tokens)
    for position, length, piece in edits:
        start = position * 7919 % len(tokens)
        tokens[start : start + length] = [piece]
    read_or_refuse(" ".join(tokens))


@fuzz(200)
@given(st.text(max_size=40))
def test_any_text_is_read_or_refused(junk):
    read_or_refuse(junk)
    read_or_refuse(text("a <- 1", junk))


LEAVES = "a b e WT x u time dose tad() podo(x) 0 1 -2 0.1 1e-7 1e300"
FORMS = [f"({{}} {operator} {{}})" for operator in ("+", "-", "*", "/", "^", "<", ">=", "==", "!=", "&", "|", "%%")]
FORMS += ["ifelse({}, {}, {})", "-{}", "(!{})", "exp({})", "log({})", "expit({})", "sqrt({})", "abs({})", "phi({})"]
RESIDUALS = ["add(s)", "pow(s, u)", "lnorm(s) + propT(u)", "pois(y)", "beta(y, s)", "c(y, s)", "nbinom(s, y)"]


def formula(rng, depth=3):
    if not depth or rng.random() < 0.2:
        return rng.choice(LEAVES.split())
    form = rng.choice(FORMS)
    return form.format(*(formula(rng, depth - 1) for _ in range(form.count("{}"))))


@fuzz(400)
@given(st.randoms(use_true_random=True))
def test_random_models_survive_writing(rng):
    first, second, third, fourth = (formula(rng) for _ in range(4))
    equations = f"u <- a + b * e; u <- u + {first}; d/dt(x) <- u - x; if ({second}) u <- {third}; y <- {fourth}"
    read_or_refuse(text("a <- 0.1; b <- -3; s <- fix(0.2); e ~ 0.1", f"{equations}; y ~ {rng.choice(RESIDUALS)}"))

"""The designs of the coverage study. Subjects are simulated here in closed form, with none of the package's code."""

from dataclasses import dataclass

import numpy as np

import admbayes as adm

TIMES = {"iv": np.array([0.5, 1, 2, 4, 8, 12, 24]), "oral": np.array([0.5, 1, 2, 4, 8, 12, 24])}
RESIDUALS = {
    "prop": "cp ~ prop(s)",
    "lnorm": "cp ~ lnorm(s)",
    "count": "rate <- 4 * cp\n y ~ pois(rate)",
    "signed": "y <- 0.4 - 2 * cp / (2 + cp)\n y ~ add(s)",
    "two": "effect <- 10 * exp(temax) * cp / (2 + cp)\n cp ~ prop(s)\n effect ~ add(s2)",
}


@dataclass(frozen=True)
class Cell:
    omega: float = 0.3
    studies: int = 6
    n: int = 12
    spread: str = "sd"
    route: str = "iv"
    residual: str = "prop"
    kappa: float = 0.0
    correlation: float = 0.0
    dropout: bool = False

    @property
    def etas(self):
        return ["cl", "v", "ka"][: 2 + (self.route == "oral")]

    @property
    def truth(self):
        values = dict(zip(["tcl", "tv", "tka"][: len(self.etas)], np.log([4, 40, 1.5]), strict=False))
        values |= {} if self.residual == "count" else {"s": 0.15}
        values |= {"temax": 0.0, "s2": 0.5} if self.residual == "two" else {}
        values |= {f"V(eta.{name})": self.omega**2 for name in self.etas}
        values |= {"cov(eta.cl,eta.v)": self.correlation * self.omega**2} if self.correlation else {}
        return values | ({f"kappa(eta.{name})": self.kappa for name in self.etas} if self.kappa else {})

    def model(self, rng):
        """Its initial values, on which the default priors are centred, are about 30% off the truth."""
        start = {
            x: v + 0.3 * rng.normal() if x[0] == "t" else v * np.exp(0.3 * rng.normal()) for x, v in self.truth.items()
        }
        lines = [f"{name} <- {value}" for name, value in start.items() if "(" not in name]
        if self.correlation:
            lines.append(f"eta.cl + eta.v ~ c({start['V(eta.cl)']}, 0.001, {start['V(eta.v)']})")
        else:
            lines += [f"eta.{name} ~ {start[f'V(eta.{name})']}" for name in self.etas]
        body = [f"{name} <- exp(t{name} + eta.{name})" for name in self.etas] + [
            "cp <- linCmt()",
            RESIDUALS[self.residual],
        ]
        return adm.parse_model(
            "function() { ini({\n" + "\n".join(lines) + "\n})\nmodel({\n" + "\n".join(body) + "\n}) }"
        )

    def subjects(self, rng, dose):
        """Each output's observations, as (subject, time)."""
        z, t = rng.standard_normal((3, self.n, 1)), TIMES[self.route]
        z[1] = self.correlation * z[0] + np.sqrt(1 - self.correlation**2) * z[1]
        cl, v, ka = np.array([4, 40, 1.5])[:, None, None] * np.exp(
            self.omega * (z + self.kappa * rng.normal(size=(3, 1, 1)))
        )
        cp = dose / v * np.exp(-cl / v * t)
        if self.route == "oral":
            cp = ka / (ka - cl / v) * (cp - dose / v * np.exp(-ka * t))
        e = rng.standard_normal((2, *cp.shape))
        return {
            "prop": lambda: {"cp": cp * (1 + 0.15 * e[0])},
            "lnorm": lambda: {"cp": cp * np.exp(0.15 * e[0])},
            "count": lambda: {"y": rng.poisson(4 * cp) * 1.0},
            "signed": lambda: {"y": 0.4 - 2 * cp / (2 + cp) + 0.15 * e[0]},
            "two": lambda: {"cp": cp * (1 + 0.15 * e[0]), "effect": 10 * cp / (2 + cp) + 0.5 * e[1]},
        }[self.residual]()

    def trial(self, rng):
        times, found = TIMES[self.route], []
        n = np.rint(self.n * np.linspace(1, 0.4 if self.dropout else 1, len(times)))
        for index in range(self.studies):
            dose = 100 * (1 + index % 3)
            for output, y in self.subjects(rng, dose).items():
                y = np.where(np.arange(self.n)[:, None] < n, y, np.nan)
                spread = {"sd": {"sd": np.nanstd(y, 0, ddof=1)}, "cov": {"cov": np.cov(y.T)}, "none": {}}[self.spread]
                found.append(
                    adm.Study(str(index), n=n, times=times, mean=np.nanmean(y, 0), dose=dose, output=output, **spread)
                )
        return found


CELLS = {
    f"omega {omega}, {studies} x {n}, {spread}, {route}": Cell(omega, studies, n, spread, route)
    for omega, studies, n in ((0.3, 1, 12), (0.3, 1, 200), (0.3, 6, 12), (0.6, 1, 40), (0.6, 6, 12))
    for spread in ("sd", "cov")
    for route in ("iv", "oral")
} | {
    "study effects": Cell(n=20, kappa=0.5),
    "correlated random effects": Cell(studies=3, n=40, correlation=0.6),
    "means only": Cell(spread="none"),
    "falling n": Cell(studies=3, n=40, dropout=True),
    "negative outputs": Cell(studies=3, n=30, residual="signed"),
    "two outputs": Cell(studies=3, n=20, residual="two"),
    "lognormal residuals": Cell(studies=3, n=20, residual="lnorm"),
    "count residuals": Cell(studies=3, n=30, residual="count"),
}
BY_NUTS = ["omega 0.3, 1 x 12, sd, oral", "omega 0.6, 1 x 40, cov, iv", "omega 0.3, 6 x 12, sd, iv", "study effects"]

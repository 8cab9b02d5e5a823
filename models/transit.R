# Absorption through a chain of transit compartments whose length is estimated (Savic and colleagues, 2007).
# As in nlmixr2, a new dose cuts off what is left in the chain, so keep `mtt` well under the dosing interval.
transit <- function() {
  units <- list(time = "h", dosing = "mg", cp = "mg/L")
  ini({
    tmtt <- log(1); label("Mean transit time (h)")
    tntr <- log(4); label("Number of transit compartments")
    tka <- log(1.2); label("Absorption rate (1/h)")
    tcl <- log(4); label("Clearance (L/h)")
    tv <- log(40); label("Central volume (L)")
    prop.sd <- 0.15
    eta.mtt ~ 0.09
    eta.cl ~ 0.09
    eta.v ~ 0.09
  })
  model({
    mtt <- exp(tmtt + eta.mtt)
    ntr <- exp(tntr)
    ka <- exp(tka)
    cl <- exp(tcl + eta.cl)
    v <- exp(tv + eta.v)
    d/dt(depot) <- transit(ntr, mtt) - ka * depot
    d/dt(central) <- ka * depot - cl / v * central
    f(depot) <- 0  # transit() delivers the dose
    cp <- central / v
    cp ~ prop(prop.sd)
  })
}

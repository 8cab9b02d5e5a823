# An oral drug whose effect lags behind its plasma concentration.
effect_compartment <- function() {
  units <- list(time = "h", dosing = "mg", cp = "mg/L")
  ini({
    tka <- log(1.2); label("Absorption rate (1/h)")
    tcl <- log(4); label("Clearance (L/h)")
    tv <- log(40); label("Central volume (L)")
    tke0 <- log(0.5); label("Equilibration rate of the effect site (1/h)")
    tec50 <- log(1); label("Concentration at half the effect (mg/L)")
    e0 <- 100; label("Baseline")
    emax <- -40; label("Greatest effect")
    prop.sd <- 0.15
    add.sd <- 5
    eta.cl ~ 0.09
    eta.v ~ 0.09
    eta.ec50 ~ 0.09
  })
  model({
    ka <- exp(tka)
    cl <- exp(tcl + eta.cl)
    v <- exp(tv + eta.v)
    ke0 <- exp(tke0)
    ec50 <- exp(tec50 + eta.ec50)
    cp <- central / v
    d/dt(depot) <- -ka * depot
    d/dt(central) <- ka * depot - cl * cp
    d/dt(ce) <- ke0 * (cp - ce)
    effect <- e0 + emax * ce / (ec50 + ce)
    cp ~ prop(prop.sd)
    effect ~ add(add.sd)
  })
}

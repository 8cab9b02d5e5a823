# An oral drug that inhibits the loss of a response (Dayneka, Garg and Jusko, 1993).
turnover_inhibit_loss <- function() {
  units <- list(time = "h", dosing = "mg", cp = "mg/L")
  ini({
    tka <- log(1.2); label("Absorption rate (1/h)")
    tcl <- log(4); label("Clearance (L/h)")
    tv <- log(40); label("Central volume (L)")
    tbase <- log(100); label("Baseline response")
    tkout <- log(0.2); label("Turnover rate (1/h)")
    tic50 <- log(1); label("Concentration at half the inhibition (mg/L)")
    timax <- logit(0.8); label("Greatest inhibition, as a fraction")
    prop.sd <- 0.15
    add.sd <- 5
    eta.cl ~ 0.09
    eta.v ~ 0.09
    eta.base ~ 0.09
  })
  model({
    ka <- exp(tka)
    cl <- exp(tcl + eta.cl)
    v <- exp(tv + eta.v)
    base <- exp(tbase + eta.base)
    kout <- exp(tkout)
    ic50 <- exp(tic50)
    imax <- expit(timax)
    kin <- base * kout
    cp <- central / v
    d/dt(depot) <- -ka * depot
    d/dt(central) <- ka * depot - cl * cp
    d/dt(response) <- kin - kout * (1 - imax * cp / (ic50 + cp)) * response
    response(0) <- base
    cp ~ prop(prop.sd)
    response ~ add(add.sd)
  })
}

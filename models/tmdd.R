# Target-mediated disposition (Mager and Jusko, 2001), observing free drug. Target and complex are concentrations.
tmdd <- function() {
  units <- list(time = "day", dosing = "nmol", cp = "nmol/L")
  ini({
    tcl <- log(0.25); label("Linear clearance (L/day)")
    tv <- log(3); label("Central volume (L)")
    tr0 <- log(10); label("Baseline target (nmol/L)")
    tkdeg <- log(0.5); label("Loss rate of free target (1/day)")
    tkint <- log(0.1); label("Loss rate of the complex (1/day)")
    tkon <- log(1); label("Binding rate (L/nmol/day)")
    tkoff <- log(0.5); label("Dissociation rate (1/day)")
    prop.sd <- 0.15
    eta.cl ~ 0.09
    eta.v ~ 0.09
    eta.r0 ~ 0.09
  })
  model({
    cl <- exp(tcl + eta.cl)
    v <- exp(tv + eta.v)
    r0 <- exp(tr0 + eta.r0)
    kdeg <- exp(tkdeg)
    kint <- exp(tkint)
    kon <- exp(tkon)
    koff <- exp(tkoff)
    cp <- central / v
    binding <- kon * cp * target - koff * complex
    d/dt(central) <- -cl * cp - binding * v
    d/dt(target) <- kdeg * (r0 - target) - binding
    d/dt(complex) <- binding - kint * complex
    target(0) <- r0
    cp ~ prop(prop.sd)
  })
}

# Warfarin after one oral dose: one compartment with first-order absorption.
# The first sample is at 2 h, which is too late to tell one fast absorption from another, so the rate is bounded.
warfarin <- function() {
  units <- list(time = "h", dosing = "mg", cp = "mg/L")
  ini({
    tka <- c(log(0.1), log(0.8), log(4)); label("Absorption rate (1/h)")
    tcl <- log(0.15); label("Clearance (L/h)")
    tv <- log(8); label("Volume (L)")
    prop.sd <- 0.15
    eta.cl ~ 0.1
    eta.v ~ 0.05
  })
  model({
    ka <- exp(tka)
    cl <- exp(tcl + eta.cl)
    v <- exp(tv + eta.v)
    cp <- linCmt()
    cp ~ prop(prop.sd)
  })
}

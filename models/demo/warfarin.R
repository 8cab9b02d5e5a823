# Warfarin after one oral dose: one compartment with first-order absorption.
warfarin <- function() {
  units <- list(time = "h", dosing = "mg", cp = "mg/L")
  ini({
    tka <- log(0.8); label("Absorption rate (1/h)")
    tcl <- log(0.15); label("Clearance (L/h)")
    tv <- log(8); label("Volume (L)")
    prop.sd <- 0.15
    eta.ka ~ 0.3
    eta.cl ~ 0.1
    eta.v ~ 0.05
  })
  model({
    ka <- exp(tka + eta.ka)
    cl <- exp(tcl + eta.cl)
    v <- exp(tv + eta.v)
    cp <- linCmt()
    cp ~ prop(prop.sd)
  })
}

# One compartment, dosed by bolus or infusion.
iv_1cmt <- function() {
  units <- list(time = "h", dosing = "mg", cp = "mg/L")
  ini({
    tcl <- log(4); label("Clearance (L/h)")
    tv <- log(40); label("Central volume (L)")
    prop.sd <- 0.15
    eta.cl ~ 0.09
    eta.v ~ 0.09
  })
  model({
    cl <- exp(tcl + eta.cl)
    v <- exp(tv + eta.v)
    cp <- linCmt()
    cp ~ prop(prop.sd)
  })
}

# Two compartments, dosed by bolus or infusion.
iv_2cmt <- function() {
  units <- list(time = "h", dosing = "mg", cp = "mg/L")
  ini({
    tcl <- log(4); label("Clearance (L/h)")
    tv <- log(40); label("Central volume (L)")
    tq <- log(8); label("Intercompartmental clearance (L/h)")
    tvp <- log(60); label("Peripheral volume (L)")
    prop.sd <- 0.15
    eta.cl ~ 0.09
    eta.v ~ 0.09
  })
  model({
    cl <- exp(tcl + eta.cl)
    v <- exp(tv + eta.v)
    q <- exp(tq)
    vp <- exp(tvp)
    cp <- linCmt()
    cp ~ prop(prop.sd)
  })
}

# One compartment with first-order absorption. Give an IV dose the compartment `central`.
oral_1cmt <- function() {
  units <- list(time = "h", dosing = "mg", cp = "mg/L")
  ini({
    tka <- log(1.2); label("Absorption rate (1/h)")
    tcl <- log(4); label("Clearance (L/h)")
    tv <- log(40); label("Central volume (L)")
    prop.sd <- 0.15
    eta.ka ~ 0.09
    eta.cl ~ 0.09
    eta.v ~ 0.09
  })
  model({
    ka <- exp(tka + eta.ka)
    cl <- exp(tcl + eta.cl)
    v <- exp(tv + eta.v)
    cp <- linCmt()
    cp ~ prop(prop.sd)
  })
}

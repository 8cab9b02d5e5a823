# Three compartments with first-order absorption. Give an IV dose the compartment `central`.
oral_3cmt <- function() {
  units <- list(time = "h", dosing = "mg", cp = "mg/L")
  ini({
    tka <- log(1.2); label("Absorption rate (1/h)")
    tcl <- log(4); label("Clearance (L/h)")
    tv <- log(40); label("Central volume (L)")
    tq <- log(8); label("Intercompartmental clearance (L/h)")
    tvp <- log(60); label("Peripheral volume (L)")
    tq2 <- log(1.5); label("Second intercompartmental clearance (L/h)")
    tvp2 <- log(120); label("Second peripheral volume (L)")
    prop.sd <- 0.15
    eta.ka ~ 0.09
    eta.cl ~ 0.09
    eta.v ~ 0.09
  })
  model({
    ka <- exp(tka + eta.ka)
    cl <- exp(tcl + eta.cl)
    v <- exp(tv + eta.v)
    q <- exp(tq)
    vp <- exp(tvp)
    q2 <- exp(tq2)
    vp2 <- exp(tvp2)
    cp <- linCmt()
    cp ~ prop(prop.sd)
  })
}

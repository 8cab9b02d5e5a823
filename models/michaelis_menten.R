# One compartment with saturable elimination, dosed by bolus or infusion.
michaelis_menten <- function() {
  units <- list(time = "h", dosing = "mg", cp = "mg/L")
  ini({
    tvmax <- log(20); label("Greatest elimination rate (mg/h)")
    tkm <- log(2); label("Concentration at half that rate (mg/L)")
    tv <- log(40); label("Central volume (L)")
    prop.sd <- 0.15
    eta.vmax ~ 0.09
    eta.v ~ 0.09
  })
  model({
    vmax <- exp(tvmax + eta.vmax)
    km <- exp(tkm)
    v <- exp(tv + eta.v)
    cp <- central / v
    d/dt(central) <- -vmax * cp / (km + cp)
    cp ~ prop(prop.sd)
  })
}

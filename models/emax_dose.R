# Emax in the arm's dose, which is zero on placebo.
emax_dose <- function() {
  units <- list(dosing = "mg")
  ini({
    ted50 <- log(25); label("Dose at half the effect (mg)")
    e0 <- 0; label("Placebo response")
    emax <- 10; label("Greatest effect")
    add.sd <- 4
  })
  model({
    ed50 <- exp(ted50)
    response <- e0 + emax * dose / (ed50 + dose)
    response ~ add(add.sd)
  })
}

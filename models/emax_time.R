# A change from baseline that builds up over time, towards a placebo response plus an Emax in the arm's dose.
emax_time <- function() {
  units <- list(time = "week", dosing = "mg")
  ini({
    ted50 <- log(25); label("Dose at half the effect (mg)")
    tet50 <- log(4); label("Time to half the effect (weeks)")
    placebo <- -1; label("Final change on placebo")
    emax <- -10; label("Greatest further change")
    add.sd <- 2
    eta.plateau ~ 9
  })
  model({
    ed50 <- exp(ted50)
    et50 <- exp(tet50)
    plateau <- placebo + emax * dose / (ed50 + dose) + eta.plateau
    change <- plateau * time / (et50 + time)
    change ~ add(add.sd)
  })
}

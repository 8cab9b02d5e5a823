"""A one-compartment bolus model whose moments are known without the package."""

import numpy as np

IV = """function() {
  ini({ tcl <- log(5); tv <- log(50); prop.sd <- 0.15; eta.cl ~ 0.09; eta.v ~ 0.04 })
  model({ cl <- exp(tcl + eta.cl); v <- exp(tv + eta.v); cp <- linCmt(); cp ~ prop(prop.sd) })
}"""


def iv_moments(dose, times, cl=5.0, v=50.0, omega_cl=0.3, omega_v=0.2, prop=0.15):
    z, w = np.polynomial.hermite_e.hermegauss(40)
    weights = np.outer(w, w).ravel() / w.sum() ** 2
    cls, vs = (x.reshape(-1, 1) for x in np.meshgrid(cl * np.exp(omega_cl * z), v * np.exp(omega_v * z)))
    f = dose / vs * np.exp(-cls / vs * np.asarray(times))
    mean = weights @ f
    return mean, (f - mean).T * weights @ (f - mean) + np.diag(prop**2 * weights @ f**2)

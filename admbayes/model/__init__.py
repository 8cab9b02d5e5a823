"""What a model is: parameters, equations, outputs and residuals; nlmixr2 text in and out."""

"""The aggregate-data likelihoods, and the PyTensor Op over them."""

"""What a model is: terms with Gaussian priors, seen through a likelihood."""

"""A Gaussian process: the Bayesian linear model on a kernel basis."""

"""Exact Bayesian linear regression: also the engine of the kernel model and the last layer."""

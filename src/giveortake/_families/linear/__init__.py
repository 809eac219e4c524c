"""Bayesian linear regression on a basis."""

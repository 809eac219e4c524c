"""Heads, losses and a Bayesian last layer for your own PyTorch networks."""

from giveortake._losses import evidence_penalty, evidential_nll, evidential_sos, gaussian_nll
from giveortake.nn._heads import EvidentialHead, EvidentialOutput, GaussianHead, GaussianOutput
from giveortake.nn._last_layer import BayesianLastLayer

__all__ = [
    "BayesianLastLayer",
    "EvidentialHead",
    "EvidentialOutput",
    "GaussianHead",
    "GaussianOutput",
    "evidence_penalty",
    "evidential_nll",
    "evidential_sos",
    "gaussian_nll",
]

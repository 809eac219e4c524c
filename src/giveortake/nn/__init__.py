"""Heads, losses and a Bayesian last layer for your own PyTorch networks."""

from importlib.util import find_spec as _find_spec

if _find_spec("torch") is None:
    raise ImportError("Training networks needs PyTorch: install giveortake with its [torch] extra.")

from giveortake.nn._heads import EvidentialHead, EvidentialOutput, GaussianHead, GaussianOutput
from giveortake.nn._last_layer import BayesianLastLayer
from giveortake.nn._losses import evidence_penalty, evidential_nll, evidential_sos, gaussian_nll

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

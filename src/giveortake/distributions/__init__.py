"""Predictive distributions: immutable, one per row, with their variance in two parts."""

from giveortake.distributions._base import Distribution
from giveortake.distributions._limited import Limited
from giveortake.distributions._log import LogTransformed
from giveortake.distributions._mixture import Mixture
from giveortake.distributions._simple import Normal, NormalInverseGamma, StudentT

__all__ = [
    "Distribution",
    "Limited",
    "LogTransformed",
    "Mixture",
    "Normal",
    "NormalInverseGamma",
    "StudentT",
]

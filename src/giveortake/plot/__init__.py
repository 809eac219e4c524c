"""Plots. Each draws on `ax`, or on a new figure, and returns the axes."""

from giveortake.plot._checks import calibration, errors, pit, predicted
from giveortake.plot._comparisons import comparisons, means
from giveortake.plot._curve import curve, residuals
from giveortake.plot._effects import effect, fit
from giveortake.plot._forecast import backtest
from giveortake.plot._models import coefficients, history, search
from giveortake.plot._outcomes import counts, survival
from giveortake.plot._reasons import explanation

__all__ = [
    "backtest",
    "calibration",
    "coefficients",
    "comparisons",
    "counts",
    "curve",
    "effect",
    "errors",
    "explanation",
    "fit",
    "history",
    "means",
    "pit",
    "predicted",
    "residuals",
    "search",
    "survival",
]

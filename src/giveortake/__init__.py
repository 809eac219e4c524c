"""Regression that says how sure it is."""

# Names are imported on first use, so that `giveortake --help` answers at once.
from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

if _TYPE_CHECKING:
    from giveortake import distributions, plot
    from giveortake._estimators.auto import AutoRegressor
    from giveortake._estimators.conformal.regressor import ConformalRegressor
    from giveortake._estimators.curve import CurveRegressor
    from giveortake._estimators.kernel import KernelRegressor
    from giveortake._estimators.linear import BayesianLinearRegressor
    from giveortake._estimators.loading import load
    from giveortake._estimators.neural import NeuralRegressor
    from giveortake._estimators.search import LinearSearch
    from giveortake._estimators.wrappers import predict_dist, predict_interval
    from giveortake._families.linear.basis import Polynomial, Spline
    from giveortake._inspect.explain import explain
    from giveortake._inspect.suggest import suggest
    from giveortake._jobs.curves import fit_curves
    from giveortake._jobs.drift import drift
    from giveortake._jobs.evaluate import evaluate_table
    from giveortake._jobs.explain import importance
    from giveortake._jobs.fit import fit_table
    from giveortake._jobs.invert import invert_table
    from giveortake._jobs.predict import predict_table
    from giveortake._jobs.recalibrate import recalibrate_table
    from giveortake._jobs.suggest import suggest_table
    from giveortake._jobs.total import total_table
    from giveortake._metrics import evaluate, scorer
    from giveortake._report.page import report
    from giveortake._tables.source import read_table, scan_table
    from giveortake._tables.write import write_table

_HOMES = {
    "AutoRegressor": "_estimators.auto",
    "BayesianLinearRegressor": "_estimators.linear",
    "ConformalRegressor": "_estimators.conformal.regressor",
    "CurveRegressor": "_estimators.curve",
    "KernelRegressor": "_estimators.kernel",
    "LinearSearch": "_estimators.search",
    "NeuralRegressor": "_estimators.neural",
    "Polynomial": "_families.linear.basis",
    "Spline": "_families.linear.basis",
    "drift": "_jobs.drift",
    "evaluate": "_metrics",
    "evaluate_table": "_jobs.evaluate",
    "fit_curves": "_jobs.curves",
    "explain": "_inspect.explain",
    "fit_table": "_jobs.fit",
    "importance": "_jobs.explain",
    "invert_table": "_jobs.invert",
    "load": "_estimators.loading",
    "predict_dist": "_estimators.wrappers",
    "predict_interval": "_estimators.wrappers",
    "predict_table": "_jobs.predict",
    "read_table": "_tables.source",
    "recalibrate_table": "_jobs.recalibrate",
    "report": "_report.page",
    "scan_table": "_tables.source",
    "scorer": "_metrics",
    "suggest": "_inspect.suggest",
    "suggest_table": "_jobs.suggest",
    "total_table": "_jobs.total",
    "write_table": "_tables.write",
}

__all__ = [
    "AutoRegressor",
    "BayesianLinearRegressor",
    "ConformalRegressor",
    "CurveRegressor",
    "KernelRegressor",
    "LinearSearch",
    "NeuralRegressor",
    "Polynomial",
    "Spline",
    "distributions",
    "drift",
    "evaluate",
    "evaluate_table",
    "explain",
    "fit_curves",
    "fit_table",
    "importance",
    "invert_table",
    "load",
    "plot",
    "predict_dist",
    "predict_interval",
    "predict_table",
    "read_table",
    "recalibrate_table",
    "report",
    "scan_table",
    "scorer",
    "suggest",
    "suggest_table",
    "total_table",
    "write_table",
]


def __getattr__(name: str) -> object:
    if name == "__version__":
        return _import_module("importlib.metadata").version(__name__)
    if name in ("distributions", "nn", "plot"):
        return _import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)

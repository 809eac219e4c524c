"""Regression that says how sure it is."""

# Names are imported on first use, so that `giveortake --help` answers at once.
from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

if _TYPE_CHECKING:
    from giveortake import distributions, plot
    from giveortake._auto.regressor import AutoRegressor
    from giveortake._conformal.regressor import ConformalRegressor
    from giveortake._files.model import load
    from giveortake._files.source import read_table, scan_table
    from giveortake._files.write import write_table
    from giveortake._jobs.evaluate import evaluate_table
    from giveortake._jobs.fit import fit_table
    from giveortake._jobs.predict import predict_table
    from giveortake._kernel.regressor import KernelRegressor
    from giveortake._linear.basis import Polynomial, Spline
    from giveortake._linear.regressor import BayesianLinearRegressor
    from giveortake._linear.search import LinearSearch
    from giveortake._metrics import evaluate, scorer
    from giveortake._neural.regressor import NeuralRegressor
    from giveortake._report.page import report

_HOMES = {
    "AutoRegressor": "_auto.regressor",
    "BayesianLinearRegressor": "_linear.regressor",
    "ConformalRegressor": "_conformal.regressor",
    "KernelRegressor": "_kernel.regressor",
    "LinearSearch": "_linear.search",
    "NeuralRegressor": "_neural.regressor",
    "Polynomial": "_linear.basis",
    "Spline": "_linear.basis",
    "evaluate": "_metrics",
    "evaluate_table": "_jobs.evaluate",
    "fit_table": "_jobs.fit",
    "load": "_files.model",
    "predict_table": "_jobs.predict",
    "read_table": "_files.source",
    "report": "_report.page",
    "scan_table": "_files.source",
    "scorer": "_metrics",
    "write_table": "_files.write",
}

__all__ = [
    "AutoRegressor",
    "BayesianLinearRegressor",
    "ConformalRegressor",
    "KernelRegressor",
    "LinearSearch",
    "NeuralRegressor",
    "Polynomial",
    "Spline",
    "distributions",
    "evaluate",
    "evaluate_table",
    "fit_table",
    "load",
    "plot",
    "predict_table",
    "read_table",
    "report",
    "scan_table",
    "scorer",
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

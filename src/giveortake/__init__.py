"""Regression that says how sure it is."""

# Names are imported on first use, so that `giveortake --help` answers at once.
import typing as _typing
from importlib import import_module as _import_module

_HOMES = {
    "AutoRegressor": "_estimators.auto",
    "BayesianLinearRegressor": "_estimators.linear",
    "ConformalRegressor": "_estimators.conformal.regressor",
    "CurveRegressor": "_estimators.curve",
    "FormulaRegressor": "_estimators.formula",
    "KernelRegressor": "_estimators.kernel",
    "LinearSearch": "_estimators.search",
    "NeuralRegressor": "_estimators.neural",
    "Polynomial": "_model.basis",
    "Spline": "_model.basis",
    "backtest": "_jobs.forecasts",
    "drift": "_jobs.drift",
    "evaluate": "_metrics",
    "evaluate_table": "_jobs.evaluate",
    "explain": "_inspect.explain",
    "fit_curves": "_jobs.curves",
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
    "update_table": "_jobs.forecasts",
    "write_table": "_tables.write",
}

if _typing.TYPE_CHECKING:  # editors and type checkers read only imports that are written out
    from giveortake import distributions as distributions
    from giveortake import plot as plot
    from giveortake._estimators.auto import AutoRegressor as AutoRegressor
    from giveortake._estimators.conformal.regressor import ConformalRegressor as ConformalRegressor
    from giveortake._estimators.curve import CurveRegressor as CurveRegressor
    from giveortake._estimators.formula import FormulaRegressor as FormulaRegressor
    from giveortake._estimators.kernel import KernelRegressor as KernelRegressor
    from giveortake._estimators.linear import BayesianLinearRegressor as BayesianLinearRegressor
    from giveortake._estimators.loading import load as load
    from giveortake._estimators.neural import NeuralRegressor as NeuralRegressor
    from giveortake._estimators.search import LinearSearch as LinearSearch
    from giveortake._estimators.wrappers import predict_dist as predict_dist
    from giveortake._estimators.wrappers import predict_interval as predict_interval
    from giveortake._inspect.explain import explain as explain
    from giveortake._inspect.suggest import suggest as suggest
    from giveortake._jobs.curves import fit_curves as fit_curves
    from giveortake._jobs.drift import drift as drift
    from giveortake._jobs.evaluate import evaluate_table as evaluate_table
    from giveortake._jobs.explain import importance as importance
    from giveortake._jobs.fit import fit_table as fit_table
    from giveortake._jobs.forecasts import backtest as backtest
    from giveortake._jobs.forecasts import update_table as update_table
    from giveortake._jobs.invert import invert_table as invert_table
    from giveortake._jobs.predict import predict_table as predict_table
    from giveortake._jobs.recalibrate import recalibrate_table as recalibrate_table
    from giveortake._jobs.suggest import suggest_table as suggest_table
    from giveortake._jobs.total import total_table as total_table
    from giveortake._metrics import evaluate as evaluate
    from giveortake._metrics import scorer as scorer
    from giveortake._model.basis import Polynomial as Polynomial
    from giveortake._model.basis import Spline as Spline
    from giveortake._report.page import report as report
    from giveortake._tables.source import read_table as read_table
    from giveortake._tables.source import scan_table as scan_table
    from giveortake._tables.write import write_table as write_table
else:
    __all__ = sorted([*_HOMES, "distributions", "plot"])

    def __dir__() -> list[str]:
        return list(__all__)


def __getattr__(name: str) -> object:
    if name == "__version__":
        return _import_module("importlib.metadata").version(__name__)
    if name in ("distributions", "nn", "plot"):
        return _import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)

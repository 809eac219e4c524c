"""The neural estimator."""

from __future__ import annotations

from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from giveortake._blending.default import fit_subjects
from giveortake._blending.result import Result, settle
from giveortake._blending.stack import BySubject, Stack
from giveortake._blending.validation import CrossValidation
from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.folds import make_rng, row_groups
from giveortake._data.rows import Rows, fit_encoding
from giveortake._data.training import training_set
from giveortake._estimators.base import Regressor, predictor_of
from giveortake._estimators.description import Description
from giveortake._estimators.several import for_each_target
from giveortake._estimators.tasks import given_task, group_values, with_subjects
from giveortake._families.family import Task
from giveortake._families.neural.family import Networks
from giveortake._families.neural.model import Ensemble
from giveortake._families.neural.recipe import Recipe
from giveortake._predictor.predictor import Predictor


@record("neural regressor")
class NeuralRegressor(Regressor):
    """An ensemble of small networks that stops by itself and calibrates its spread.

    Training needs PyTorch; a fitted or loaded model does not. The epistemic part of a prediction
    is the members' disagreement, plus each one's Bayesian last layer, plus a term that grows with
    the distance from the training rows.

    Parameters
    ----------
    head : {"mixture", "gaussian", "evidential", "point"}, default "mixture"
    n_members : int, optional
        By default 16, or 8 from 3,000 rows.
    hidden_layer_sizes : tuple of int, default (64, 64, 64)
    loss : {"auto", "beta_nll", "nll", "sos"}, default "auto"
        "auto" is squared error for the point head, and otherwise "beta_nll": the negative log
        density with wide rows given more weight. "sos" is for the evidential head.
    penalty : str, optional
        "residual" for the Gaussian head; "amini2019", "amini2020" or "meinert2023" for the
        evidential one.
    penalty_strength : float, default 0.01
    max_steps : int, optional
        The length of the schedule. By default it follows the number of rows.
    device : str, default "auto"
        A PyTorch device. "auto" is CUDA where present.
    random_state : int, optional
    bounds : (low, high), optional
        The least and the greatest possible target; None for an open side.
    step : float, optional
        Every possible target is a multiple of it: 1 for counts.

    Attributes
    ----------
    history_ : dict
        "step"; "training_loss" and "held_out_loss", of shape (checks, members), on the
        standardised target; "best_step"; "stop_reason"; and "diverged", the members left out.
    held_out_ : named tuple (rows, y, dist)
        Training rows as predicted by the members that held them out. With `groups`, they describe
        new subjects; `held_out_known_`, `history_` and `predict_params` then describe known ones.

    Examples
    --------
    >>> x = np.linspace(0, 6, 100)[:, None]
    >>> model = NeuralRegressor(head="gaussian", n_members=2, max_steps=50, random_state=0)
    >>> model.fit(x, np.sin(x[:, 0])).predict_params(x)["variance"].shape
    (100, 2)
    """

    def __init__(
        self,
        *,
        head: str = "mixture",
        n_members: int | None = None,
        hidden_layer_sizes: tuple[int, ...] = (64, 64, 64),
        loss: str = "auto",
        penalty: str | None = None,
        penalty_strength: float = 0.01,
        max_steps: int | None = None,
        device: str = "auto",
        random_state: Any = None,
        bounds: Any = None,
        step: float | None = None,
    ) -> None:
        self.head = head
        self.n_members = n_members
        self.hidden_layer_sizes = hidden_layer_sizes
        self.loss = loss
        self.penalty = penalty
        self.penalty_strength = penalty_strength
        self.max_steps = max_steps
        self.device = device
        self.random_state = random_state
        self.bounds = bounds
        self.step = step

    @for_each_target
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: Any = None,
        censored: ArrayLike | None = None,
    ) -> Self:
        """Fit to rows in memory or to Dask collections.

        `groups` gives each row's subject, as values or as the name of a column of X. Where they
        have a name, one ensemble serves new subjects, and a second further rows of known ones.
        `censored` is −1 where the truth is below y, and +1 where it is above.
        """
        data = self._begin(X, y, sample_weight, censored)
        options = {k: v for k, v in self.get_params().items() if k in Recipe.__dataclass_fields__}
        networks, rng = Networks(Recipe(**options)), make_rng(self.random_state)
        width = len(data.table.names) if isinstance(data, Rows) else None
        groups, subject = group_values(data, groups), None
        if groups is not None:
            data, subject = with_subjects(data, groups)
        encoding = fit_encoding(data, compact=True, groupings=[subject] if subject else [])
        rows = training_set(data, encoding, rng, row_groups(data, groups))
        task, train = given_task(self, data, rows, encoding, rng), partial(self._train, networks)
        if subject is None:
            result = train(task)
        else:
            result, known = fit_subjects(task, subject, train, train)
            self.held_out_known_ = None if known is None else known.held_out
        predictor = Predictor(encoding, result.model, result.target)
        self._finish(predictor, result.held_out, rows.sample(), result.target.scale**2)
        return self._without_groups(width)

    def _describe(self) -> Description:
        return Description(f"The model: neural networks with the {self.head} head.", trained=True)

    def _train(self, networks: Networks, task: Task) -> Result:
        fitted = networks.train(task)
        self.history_ = fitted.history
        validation = CrossValidation(task, fitted.rows, {networks.name: networks.learner(fitted)})
        return settle(validation, with_board=False)

    def predict_params(self, X: Any) -> dict[str, Array]:
        """Each member's own head outputs in the target's units, before calibration.

        Arrays have shape (n, members). The keys are "mean" (point), with "variance" (Gaussian);
        "gamma", "nu", "alpha" and "beta" (evidential); or "mean", "variance" and "weight" with a
        further axis for the component (mixture).
        """
        predictor = predictor_of(self)
        ensemble = _ensemble_in(predictor.model)
        blocks = predictor.map_blocks(
            X, lambda c: ensemble.parameters(predictor.encoding.encode(c))
        )
        return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def _ensemble_in(model: Any) -> Ensemble:
    while not isinstance(model, Ensemble):
        model = model.known if isinstance(model, BySubject) else model
        model = model.models[0] if isinstance(model, Stack) else model.model
    return model

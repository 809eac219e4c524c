"""Exact Bayesian regression on the last hidden features of a trained network."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from sklearn.exceptions import NotFittedError
from torch import Tensor

from giveortake._core.messages import check_choice, log
from giveortake._core.records import record
from giveortake._core.types import Array, FilePath
from giveortake._inference.summary import Summary, summarise
from giveortake._model_file import archive
from giveortake.distributions import Distribution
from giveortake.distributions._base import concatenate
from giveortake.distributions._mixture import components, mixture
from giveortake.nn._batches import inputs_and_targets, inputs_of, placed, tensors_in
from giveortake.nn._fitted import LastLayerFit, relative_noise
from giveortake.nn._regressor import OfSeen, Recalibration
from giveortake.nn._sample import Sample, Seen
from giveortake.nn._watching import watching

# Weights of each tensor that a file keeps, to know its network again.
_MARKED_WEIGHTS = 16
# They may differ by this share, which allows for a cast to bfloat16.
_MARK_TOLERANCE = 0.01
# On fewer rows a smoother is too poor to hold a network against.
_CHECKED_ROWS = 100
_REMEDY = (
    "Give rows that it has not seen, as fit(loader, held_out=...) or to recalibrate. If these are "
    "such rows, pass overfitted=False."
)
_OPENER = "giveortake.nn.BayesianLastLayer.load"


@record("bayesian last layer")
@dataclass(frozen=True)
class _Saved:
    layer: str | None
    target: str | None
    overfitted: bool | str
    marks: Array
    fitted: LastLayerFit
    statistics: list[Array] | None = None
    """Marks of each buffer, such as BatchNorm's running mean. Files of release 2 lack them."""
    recalibration: Recalibration = field(default_factory=Recalibration)


class BayesianLastLayer:
    """Error bars for a network that is already trained. The network is left as it was.

    A network is better on its training rows than on new ones, and those rows cannot show by how
    much. So give `fit` some `held_out` rows too, such as the validation set.

    After a `GaussianHead` or an `EvidentialHead` the noise varies as the head says. The epistemic
    part grows with the distance from the fitted rows, as inputs and as features.

    Parameters
    ----------
    network : torch.nn.Module
    layer : torch.nn.Module or str, optional
        The layer (or its name) whose input is the features. By default, the last
        `torch.nn.Linear` that the forward pass calls.
    target : str, optional
        The key of the targets in dict batches. By default "labels", "label", "targets", "target"
        or "y".
    overfitted : bool or "auto", default "auto"
        Whether the network has fitted the noise of the rows given to `fit`. The noise is then
        taken from a smoother of the inputs, which errs on the wide side. "auto" looks for the
        signs, and warns unless it can rule them out. False says that the network never saw them.

    Examples
    --------
    >>> network = torch.nn.Sequential(torch.nn.Linear(1, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    >>> x = torch.linspace(-1, 1, 50)[:, None]
    >>> y = x.sin() + 0.1 * (99 * x).sin()
    >>> last = BayesianLastLayer(network).fit([(x[::2], y[::2])], held_out=[(x[1::2], y[1::2])])
    >>> last.predict_dist(x[:3]).shape
    (3,)
    """

    def __init__(
        self,
        network: torch.nn.Module,
        layer: torch.nn.Module | str | None = None,
        *,
        target: str | None = None,
        overfitted: bool | str = "auto",
    ) -> None:
        check_choice("overfitted", overfitted, ("auto", True, False))
        self.network = network
        self.layer = layer
        self.target = target
        self.overfitted = overfitted
        self._marks: tuple[Array, list[Array]] | None = None
        self._set(None, Recalibration())

    def fit(self, loader: Iterable[Any], held_out: Iterable[Any] | None = None) -> Self:
        """One pass over batches of (inputs, targets), or dicts, such as a DataLoader gives.

        `held_out` are batches that the network was not trained on. They set the size of the error
        bars, as in `recalibrate`.
        """
        self._absorb(loader, [], None, is_checked=held_out is not None)
        if held_out is not None:
            vars(self).update(vars(self.recalibrate(held_out)))
        return self

    def update(self, loader: Iterable[Any]) -> Self:
        """Add rows. The result is that of one `fit` on all rows; the old ones are not needed."""
        if self._fitted is None:
            return self._absorb(loader, [], None)
        self._check_network()
        kept = self._recalibration
        self._absorb(loader, self._fitted.summaries, self._fitted.sample, bool(kept.corrections))
        if kept.corrections:
            log.info("The correction from the held-out rows stays. recalibrate would renew it.")
        self._set(self._fitted, kept)
        return self

    def recalibrate(self, inputs: Any, y: Any = None) -> Self:
        """A new last layer, whose bias and spread are corrected on rows that the network has not
        seen: a loader, or inputs and their y. Its `recalibration_` says what changed."""
        fitted = self._require_fit("recalibrate")
        other = copy.copy(self)
        other._set(fitted, Recalibration.of(fitted, *self._labelled(inputs, y)))
        return other

    def predict_dist(self, inputs: Tensor | Mapping[str, Any] | Iterable[Any]) -> Distribution:
        """Distributions for one batch of inputs or for a loader, of shape (n,) or (n, targets)."""
        fitted = self._require_fit("predict_dist")
        if not (n_targets := len(self._recalibration.corrections)):
            return fitted.predict(self._seen(inputs))
        parts = [self._regressor().predict_dist(np.hstack(seen)) for seen in self._seen(inputs)]
        if n_targets == 1:
            return concatenate(parts)
        each = [components(concatenate([own[at] for own in parts])) for at in range(n_targets)]
        *fields, members = zip(*each, strict=True)
        return mixture(*(np.stack(own, axis=1) for own in fields), members[0])  # type: ignore[call-arg]

    def sample(
        self, inputs: Any, n: int = 1, rng: int | np.random.Generator | None = None
    ) -> Array:
        """Joint draws, of shape (n, rows) or (n, rows, targets). Rows share the ignorance."""
        return self._regressor().sample(self._cells(inputs), n, rng)

    def predict_total(
        self, inputs: Any, weights: Any = None, by: Any = None, *, mean: bool = False
    ) -> Any:
        """The distribution of the sum of the rows' outcomes, as the estimators' method gives it."""
        return self._regressor().predict_total(self._cells(inputs), weights, by, mean=mean)

    def save(self, path: FilePath) -> None:
        """Write a file that holds no code. The network is not in it: save that as you do now.

        So that `update` still works, it holds the inputs, features and targets of up to 1,000 rows.
        """
        fitted, layer = self._require_fit("save"), self._layer()
        names = [name for name, module in self.network.named_modules() if module is layer]
        name = names[0] if names else None
        self._check_network()
        marks, statistics = _marks(self.network)
        options = name, self.target, self.overfitted
        saved = _Saved(*options, marks, fitted, statistics, self._recalibration)
        archive.write(saved, path, _OPENER)

    @classmethod
    def load(cls, path: FilePath, network: torch.nn.Module) -> Self:
        """Open a file that `save` wrote, for the same network with the same weights."""
        saved = archive.read(path, _OPENER)
        if not isinstance(saved, _Saved):
            raise ValueError(f"{path} holds no BayesianLastLayer.")
        marks, statistics = _marks(network)
        if not _are_alike((marks, statistics), (saved.marks, saved.statistics or statistics)):
            raise ValueError(
                f"{path} was fitted to a network with other weights or running statistics. Load "
                "its state first."
            )
        last = cls(network, saved.layer, target=saved.target, overfitted=saved.overfitted)
        last._marks = marks, statistics
        last._set(saved.fitted, saved.recalibration)
        return last

    def _set(self, fitted: LastLayerFit | None, recalibration: Recalibration) -> None:
        self._fitted, self._recalibration = fitted, recalibration
        self._of_seen: OfSeen | None = None
        vars(self).pop("recalibration_", None)
        if changes := recalibration.changes:
            by_target = {f"y{at}": own for at, own in enumerate(changes)}
            self.recalibration_ = changes[0] if len(changes) == 1 else by_target

    def _regressor(self) -> OfSeen:
        if self._of_seen is None:
            self._of_seen = OfSeen().fit(self._require_fit("this"), self._recalibration)
        return self._of_seen

    def _check_network(self) -> None:
        if self._marks is not None and not _are_alike(_marks(self.network), self._marks):
            warnings.warn(
                "The network has changed since this last layer was fitted, so the error bars are "
                "wrong. Fit it again.",
                stacklevel=4,
            )

    def _seen(self, inputs: Any) -> Iterator[Seen]:
        self._check_network()
        with watching(self.network, self._layer()) as see:
            seen = None
            for batch in _batches(inputs):
                yield (seen := see(inputs_of(batch, self.target)))
        if seen is None:
            raise ValueError("The loader gave no rows.")

    def _cells(self, inputs: Any) -> Array:
        return np.vstack([np.hstack(seen) for seen in self._seen(inputs)])

    def _labelled(self, inputs: Any, y: Any, kept: list[Any] | None = None) -> tuple[Array, Array]:
        """Cells and targets, from one pass, as a loader may shuffle. `kept` gets its inputs."""
        targets = [] if y is None else [inputs_and_targets((None, y), None)[1]]

        def batches() -> Iterator[Any]:
            for batch in _batches(inputs):
                if y is None:
                    targets.append(inputs_and_targets(batch, self.target)[1])
                if kept is not None:
                    kept.append(inputs_of(batch, self.target))
                yield batch

        cells, values = self._cells(batches()), np.vstack(targets)
        if values.shape != (len(cells), n_targets := len(self._require_fit("this").summaries)):
            raise ValueError(f"Each of the {len(cells)} rows needs {n_targets} target(s).")
        return cells, values[:, 0] if n_targets == 1 else values

    def _for_report(self, inputs: Any, y: Any) -> tuple[Any, Array, Array, Array | None]:
        """An estimator, its rows and their targets; and the inputs, if they are images."""
        kept: list[Any] = []
        cells, y = self._labelled(inputs, y, kept)
        found = [next(tensors_in(placed(own, torch.zeros(()))), None) for own in kept]
        images: Any = [own.detach() for own in found if own is not None and _is_image(own.shape)]
        pixels = torch.cat(images).numpy() if len(images) == len(kept) else None
        return self._regressor(), cells, y, pixels

    def _absorb(
        self,
        loader: Iterable[Any],
        summaries: list[Summary],
        sample: Sample | None,
        is_checked: bool = False,
    ) -> Self:
        with watching(self.network, self._layer()) as see:
            for batch in [loader] if isinstance(loader, Mapping) else loader:
                inputs, y = inputs_and_targets(batch, self.target)
                seen = see(inputs)
                if len(y) != len(seen.features) or not np.isfinite(y).all():
                    raise ValueError("Each row needs one finite target.")
                if summaries and len(summaries) != y.shape[1]:
                    raise ValueError(f"Each row needs {len(summaries)} targets; got {y.shape[1]}.")
                if not len(y):
                    continue
                pairs = zip(y.T, relative_noise(seen, y.shape[1]).T, strict=True)
                new = [summarise(seen.features.__getitem__, own, None, 1 / v) for own, v in pairs]
                summaries = [a.merged(b) for a, b in zip(summaries, new, strict=False)] or new
                sample = Sample.of(seen, y, sample)
        if sample is None:
            raise ValueError("The loader gave no rows.")
        # To fit noise, a network needs about as many weights as rows.
        can_overfit = sample.n_rows < 2 * sum(own.numel() for own in self.network.parameters())
        # Held-out rows measure what the smoother could only bound.
        overfitted = False if is_checked and self.overfitted == "auto" else self.overfitted
        fitted = LastLayerFit.of(summaries, sample, overfitted, can_overfit)
        self._marks = _marks(self.network)
        self._set(fitted, Recalibration())
        if overfitted == "auto" and can_overfit:
            _warn_of_overfitting(fitted)
        return self

    def _layer(self) -> torch.nn.Module | None:
        return self.network.get_submodule(self.layer) if isinstance(self.layer, str) else self.layer

    def _require_fit(self, method: str) -> LastLayerFit:
        if self._fitted is None:
            raise NotFittedError(f"Call fit before {method}.")
        return self._fitted


def _warn_of_overfitting(fitted: LastLayerFit) -> None:
    if fitted.least_noise.any():
        problem = (
            "The network seems to have overfitted these rows, so its errors on them are too small. "
            "The noise is taken from a smoother of the inputs, and may be too wide."
        )
    elif fitted.sample.n_rows >= _CHECKED_ROWS and fitted.beats_a_smoother():
        problem = (
            "If the network was trained on these rows, it has likely overfitted them, and the "
            "error bars are too narrow."
        )
    else:
        log.warning("Nothing shows how far the network has overfitted these rows. %s", _REMEDY)
        return
    warnings.warn(f"{problem} {_REMEDY}", stacklevel=4)


def _batches(inputs: Any) -> Iterable[Any]:
    return [inputs] if isinstance(inputs, Tensor | np.ndarray | Mapping) else inputs


def _is_image(shape: tuple[int, ...]) -> bool:
    """Whether a batch is (rows, 1 or 3 channels, height, width)."""
    return len(shape) == 4 and shape[1] in (1, 3)


def _marks(network: torch.nn.Module) -> tuple[Array, list[Array]]:
    """Some of all the weights, and some of each buffer that is saved with them."""

    def some(tensor: Tensor) -> Array:
        stride = max(tensor.numel() // _MARKED_WEIGHTS, 1)
        return tensor.detach().flatten()[::stride].cpu().double().numpy()

    saved = set(map(id, network.state_dict(keep_vars=True).values()))
    buffers = [own for own in network.buffers() if id(own) in saved and own.is_floating_point()]
    statistics = [np.nan_to_num(some(own), posinf=0.0, neginf=0.0) for own in buffers]
    return np.concatenate([np.zeros(0), *map(some, network.parameters())]), statistics


def _are_alike(now: tuple[Array, list[Array]], then: tuple[Array, list[Array]]) -> bool:
    return len(now[1]) == len(then[1]) and all(
        own.shape == old.shape
        and np.linalg.norm(own - old) <= _MARK_TOLERANCE * np.linalg.norm(old)
        for own, old in zip([now[0], *now[1]], [then[0], *then[1]], strict=True)
    )

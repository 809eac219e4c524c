"""Exact Bayesian regression on the last hidden features of a trained network."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from sklearn.exceptions import NotFittedError
from torch import Tensor

from giveortake._core.messages import check_choice
from giveortake._core.records import record
from giveortake._core.types import Array, FilePath
from giveortake._inference.summary import Summary, summarise
from giveortake._model_file import archive
from giveortake.distributions import Distribution
from giveortake.nn._batches import inputs_and_targets, inputs_of
from giveortake.nn._fitted import LastLayerFit, relative_noise
from giveortake.nn._sample import Sample
from giveortake.nn._watching import watching

# Weights of each tensor that a file keeps, to know its network again.
_MARKED_WEIGHTS = 16
# They may differ by this share, which allows for a cast to bfloat16.
_MARK_TOLERANCE = 0.01
_OPENER = "giveortake.nn.BayesianLastLayer.load"


@record("bayesian last layer")
@dataclass(frozen=True)
class _Saved:
    layer: str | None
    target: str | None
    overfitted: bool | str
    marks: Array
    fitted: LastLayerFit


class BayesianLastLayer:
    """Error bars for a network that is already trained. The network is left as it was.

    The noise is learnt from the rows given to `fit`, which are best rows that the network has not
    seen. After a `GaussianHead` or an `EvidentialHead` it varies as the head says. The epistemic
    part grows with the distance from those rows, as inputs and as features.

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
        signs, and warns if it finds them.

    Examples
    --------
    >>> network = torch.nn.Sequential(torch.nn.Linear(1, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    >>> x = torch.linspace(-1, 1, 50)[:, None]
    >>> BayesianLastLayer(network).fit([(x, x.sin())]).predict_dist(x[:3])
    StudentT(shape=(3,))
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
        self._fitted: LastLayerFit | None = None

    def fit(self, loader: Iterable[Any]) -> Self:
        """One pass over batches of (inputs, targets), or dicts, such as a DataLoader gives."""
        return self._absorb(loader, [], None)

    def update(self, loader: Iterable[Any]) -> Self:
        """Add rows. The result is that of one `fit` on all rows; the old ones are not needed."""
        if self._fitted is None:
            return self._absorb(loader, [], None)
        return self._absorb(loader, self._fitted.summaries, self._fitted.sample)

    def predict_dist(self, inputs: Tensor | Mapping[str, Any] | Iterable[Any]) -> Distribution:
        """Distributions for one batch of inputs or for a loader, of shape (n,) or (n, targets)."""
        fitted = self._require_fit("predict_dist")
        batches = [inputs] if isinstance(inputs, Tensor | np.ndarray | Mapping) else inputs
        with watching(self.network, self._layer()) as see:
            return fitted.predict(see(inputs_of(batch, self.target)) for batch in batches)

    def save(self, path: FilePath) -> None:
        """Write a file that holds no code. The network is not in it: save that as you do now.

        So that `update` still works, it holds the inputs, features and targets of up to 1,000 rows.
        """
        fitted, layer = self._require_fit("save"), self._layer()
        names = [name for name, module in self.network.named_modules() if module is layer]
        name = names[0] if names else None
        saved = _Saved(name, self.target, self.overfitted, _marks(self.network), fitted)
        archive.write(saved, path, _OPENER)

    @classmethod
    def load(cls, path: FilePath, network: torch.nn.Module) -> Self:
        """Open a file that `save` wrote, for the same network with the same weights."""
        saved = archive.read(path, _OPENER)
        if not isinstance(saved, _Saved):
            raise ValueError(f"{path} holds no BayesianLastLayer.")
        marks = _marks(network)
        allowed = _MARK_TOLERANCE * np.linalg.norm(saved.marks)
        if marks.shape != saved.marks.shape or np.linalg.norm(marks - saved.marks) > allowed:
            raise ValueError(
                f"{path} was fitted to a network with other weights. Load its state first."
            )
        last = cls(network, saved.layer, target=saved.target, overfitted=saved.overfitted)
        last._fitted = saved.fitted
        return last

    def _absorb(
        self, loader: Iterable[Any], summaries: list[Summary], sample: Sample | None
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
        n_weights = sum(weights.numel() for weights in self.network.parameters())
        self._fitted = LastLayerFit.of(summaries, sample, self.overfitted, n_weights)
        if self.overfitted == "auto" and self._fitted.least_noise.any():
            warnings.warn(
                "The network seems to have overfitted these rows, so its errors on them are too "
                "small. The noise is taken from a smoother of the inputs, and may be too wide. Fit "
                "on rows that the network has not seen; if these are such, pass overfitted=False.",
                stacklevel=3,
            )
        return self

    def _layer(self) -> torch.nn.Module | None:
        return self.network.get_submodule(self.layer) if isinstance(self.layer, str) else self.layer

    def _require_fit(self, method: str) -> LastLayerFit:
        if self._fitted is None:
            raise NotFittedError(f"Call fit before {method}.")
        return self._fitted


def _marks(network: torch.nn.Module) -> Array:
    marks = [np.zeros(0)]
    for weights in network.parameters():
        stride = max(weights.numel() // _MARKED_WEIGHTS, 1)
        marks.append(weights.detach().flatten()[::stride].cpu().double().numpy())
    return np.concatenate(marks)

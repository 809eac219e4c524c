"""Exact Bayesian regression on the last hidden features of a trained network."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import numpy as np
import torch
from sklearn.exceptions import NotFittedError
from torch import Tensor

from giveortake._core.types import Array
from giveortake._posterior.posterior import Posterior, solve
from giveortake._posterior.spectrum import decompose
from giveortake._posterior.summary import Summary, summarise
from giveortake.distributions import Distribution
from giveortake.distributions._simple import from_parts


class BayesianLastLayer:
    """Error bars for a network that is already trained. The network is left as it was.

    The noise is learnt from the rows given to `fit`. If the network has overfitted its training
    rows, give rows that it has not seen.

    Parameters
    ----------
    network : torch.nn.Module
    layer : torch.nn.Module or str, optional
        The layer (or its name) whose input is the features. By default, the last
        `torch.nn.Linear` that the forward pass calls.

    Examples
    --------
    >>> network = torch.nn.Sequential(torch.nn.Linear(1, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    >>> x = torch.linspace(-1, 1, 50)[:, None]
    >>> BayesianLastLayer(network).fit([(x, x.sin())]).predict_dist(x[:3])
    StudentT(shape=(3,))
    """

    def __init__(
        self, network: torch.nn.Module, layer: torch.nn.Module | str | None = None
    ) -> None:
        self.network = network
        self.layer = layer
        self._summaries: list[Summary] = []
        self._posteriors: list[Posterior] = []

    def fit(self, loader: Iterable[Any]) -> Self:
        """One pass over batches of (inputs, targets), such as a DataLoader gives."""
        return self._absorb(loader, [])

    def update(self, loader: Iterable[Any]) -> Self:
        """Add rows. The result is that of one `fit` on all rows; the old ones are not needed."""
        return self._absorb(loader, self._summaries)

    def predict_dist(self, inputs: Tensor | Iterable[Any]) -> Distribution:
        """Distributions for one batch of inputs or for a loader, of shape (n,) or (n, targets)."""
        if not self._posteriors:
            raise NotFittedError("Call fit before predict_dist.")
        with self._watching() as features_of:
            batches = [inputs] if isinstance(inputs, Tensor | np.ndarray) else inputs
            parts = [
                [(p.location(features), p.ignorance(features)) for p in self._posteriors]
                for features in (
                    features_of(b[0] if isinstance(b, list | tuple) else b) for b in batches
                )
            ]
        mean, ignorance = np.concatenate([np.array(part).T for part in parts]).swapaxes(0, 1)
        df, noise = np.array([(p.df, p.noise_variance) for p in self._posteriors]).T
        dist = from_parts(df, mean, noise, ignorance)
        return dist[:, 0] if len(df) == 1 else dist

    def _absorb(self, loader: Iterable[Any], summaries: list[Summary]) -> Self:
        with self._watching() as features_of:
            for batch in loader:
                if isinstance(batch, Tensor) or len(batch) != 2 or not np.ndim(batch[1]):
                    raise ValueError("Give batches of (inputs, targets): a DataLoader or [(x, y)].")
                features, targets = features_of(batch[0]), batch[1]
                y = torch.as_tensor(targets).detach().cpu().double().numpy()
                if len(y) != len(features) or not np.isfinite(y).all():
                    raise ValueError("Each row needs one finite target.")
                new = [summarise(features.__getitem__, t) for t in y.reshape(len(y), -1).T]
                pairs = zip(summaries, new, strict=bool(summaries))
                summaries = [old.merged(more) for old, more in pairs] or new
        if not summaries:
            raise ValueError("The loader gave no rows.")
        self._posteriors = [solve(decompose(summary)) for summary in summaries]
        self._summaries = summaries
        return self

    @contextmanager
    def _watching(self) -> Iterator[Any]:
        """Yield a function from inputs to features, and afterwards undo all that it needed."""
        network = self.network
        seen: list[Tensor] = []
        layers = [m for m in network.modules() if isinstance(m, torch.nn.Linear)]
        if self.layer is not None:
            named = isinstance(self.layer, str)
            layers = [network.get_submodule(self.layer) if named else self.layer]  # type: ignore[arg-type, list-item]
        like = next(network.parameters(), torch.zeros(()))

        def features_of(inputs: Any) -> Array:
            seen.clear()
            if isinstance(inputs, Tensor | np.ndarray):
                inputs = torch.as_tensor(inputs, device=like.device)
                inputs = inputs.to(like.dtype) if inputs.is_floating_point() else inputs
            network(inputs)
            if not seen:
                raise ValueError("The forward pass called no Linear layer. Name one as `layer`.")
            if not seen[-1].isfinite().all():
                raise ValueError("The network's features are not finite. Is an input NaN?")
            return seen[-1].flatten(1).cpu().double().numpy()

        with ExitStack() as undo, torch.no_grad(), torch.random.fork_rng(devices=[]):
            for module in network.modules():
                undo.callback(setattr, module, "training", module.training)
            for layer in layers:
                undo.enter_context(layer.register_forward_pre_hook(lambda _, x: seen.append(x[0])))
            network.eval()
            yield features_of

"""Running someone's network to see what reaches its last layer, and leaving it as it was."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from giveortake._core.types import Array
from giveortake.nn._batches import call, placed, tensors_in
from giveortake.nn._heads import EvidentialOutput, GaussianOutput
from giveortake.nn._sample import Seen

# Wider inputs are summed into this many columns with random signs, which keeps their distances.
_SKETCH_WIDTH = 128
_lock, _undo, _watchers = threading.Lock(), ExitStack(), 0


@contextmanager
def watching(
    network: torch.nn.Module, layer: torch.nn.Module | None
) -> Iterator[Callable[[Any], Seen]]:
    """Yield a function from inputs to what was seen of them, and afterwards undo all it needed."""
    layers = [module for module in network.modules() if isinstance(module, torch.nn.Linear)]
    like = next(network.parameters(), torch.zeros(()))
    last: dict[str, Any] = {}
    thread = threading.get_ident()

    def own(hook: Callable[..., None]) -> Callable[..., None]:
        """A hook is called by every thread that runs the network."""
        return lambda *arguments: hook(*arguments) if threading.get_ident() == thread else None

    def before_layer(_: Any, arguments: tuple[Tensor, ...]) -> None:
        last.clear()
        last["features"] = _as_rows(arguments[0])

    def after_layer(_: Any, __: Any, output: Any) -> None:
        if isinstance(output, Tensor):
            last["outputs"] = _as_rows(output)

    def after_any(_: Any, __: Any, output: Any) -> None:
        if isinstance(output, GaussianOutput):
            last["noise"] = _as_rows(output.variance)
        elif isinstance(output, EvidentialOutput):
            last["noise"] = _as_rows(output.beta * (1 + 1 / output.nu) / output.alpha)

    def see(inputs: Any) -> Seen:
        last.clear()
        inputs = placed(inputs, like)
        call(network, inputs)
        if "features" not in last:
            raise ValueError("The forward pass called no Linear layer. Name one as `layer`.")
        features = last["features"]
        if not np.isfinite(features).all():
            raise ValueError("The network's features are not finite. Is an input NaN?")
        nothing = np.empty((len(features), 0))
        sketch = _sketch(inputs, len(features))
        return Seen(sketch, features, last.get("outputs", nothing), last.get("noise", nothing))

    with ExitStack() as undo, torch.no_grad(), torch.random.fork_rng(devices=[]):
        undo.enter_context(_evaluating(network))
        for watched in layers if layer is None else [layer]:
            undo.enter_context(watched.register_forward_pre_hook(own(before_layer)))
            undo.enter_context(watched.register_forward_hook(own(after_layer)))
        for module in network.modules():
            if not isinstance(module, torch.jit.ScriptModule):  # those take no hooks
                undo.enter_context(module.register_forward_hook(own(after_any)))
        yield see


@contextmanager
def _evaluating(network: torch.nn.Module) -> Iterator[None]:
    """In evaluation mode, and not compiled, as compiled code calls no new hook. All threads
    share those settings, so the last to leave puts them back."""
    global _watchers
    with _lock:
        for module in network.modules():
            _undo.callback(setattr, module, "training", module.training)
        if "torch._dynamo" in sys.modules:  # or else nothing is compiled
            _undo.enter_context(torch.compiler.set_stance("force_eager"))
        network.eval()
        _watchers += 1
    try:
        yield
    finally:
        with _lock:
            _watchers -= 1
            if not _watchers:
                _undo.close()


def _as_rows(tensor: Tensor) -> Array:
    """A copy: a later layer may work in place."""
    rows = tensor[:, None] if tensor.ndim == 1 else tensor.flatten(1)
    return rows.cpu().double().numpy().copy()


def _sketch(inputs: Any, n_rows: int) -> Array:
    """The float inputs, in a fixed number of columns. Integers are labels, and have no distance."""
    sketch, start = np.zeros((n_rows, _SKETCH_WIDTH)), 0
    for tensor in tensors_in(inputs):
        if tensor.is_floating_point() and tensor.shape[:1] == (n_rows,) and not tensor.is_sparse:
            values = np.nan_to_num(_as_rows(tensor), posinf=0.0, neginf=0.0)
            width = values.shape[1]
            signed = np.pad(values * _signs(width), [(0, 0), (0, -width % _SKETCH_WIDTH)])
            folded = signed.reshape(n_rows, signed.shape[1] // _SKETCH_WIDTH, _SKETCH_WIDTH).sum(1)
            sketch += np.roll(folded, start, axis=1)
            start += width
    return sketch


@lru_cache(maxsize=8)
def _signs(width: int) -> Array:
    """Saved layers rest on these, so they come from the generator whose stream is frozen."""
    return np.where(np.random.RandomState(0).random_sample(width) < 0.5, -1.0, 1.0)

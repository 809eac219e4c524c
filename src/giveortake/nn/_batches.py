"""The batches that loaders give, and how a network is called on them."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from giveortake._core.messages import quoted
from giveortake._core.types import Array

_TARGET_KEYS = ("labels", "label", "targets", "target", "y")
_PAIRS = "Give batches of (inputs, targets), or dicts: a DataLoader or [(x, y)]."


def inputs_and_targets(batch: Any, key: str | None) -> tuple[Any, Array]:
    """The targets have the shape (rows, targets)."""
    if isinstance(batch, Mapping):
        found = _target_keys(batch, key)
        if len(found) != 1:
            raise ValueError(
                f"The batch has the keys {quoted([str(k) for k in batch])}. Name the one that "
                "holds the targets as `target`."
            )
        inputs, targets = inputs_of(batch, key), batch[found[0]]
    elif isinstance(batch, list | tuple) and len(batch) == 2:
        inputs, targets = batch
    else:
        raise ValueError(_PAIRS)
    if isinstance(targets, Tensor):
        targets = targets.detach().cpu().double().numpy()
    y = np.asarray(targets, dtype=float)
    if not y.ndim:
        raise ValueError(_PAIRS)
    return inputs, y.reshape(len(y), int(np.prod(y.shape[1:])))


def inputs_of(batch: Any, key: str | None) -> Any:
    """A batch without its targets, if it has any."""
    if isinstance(batch, Mapping):
        targets = _target_keys(batch, key)
        return {name: value for name, value in batch.items() if name not in targets}
    return batch[0] if isinstance(batch, list | tuple) else batch


def placed(inputs: Any, like: Tensor) -> Any:
    """With every array on the device of `like`, and floats of its type."""
    if isinstance(inputs, Tensor | np.ndarray):
        tensor = torch.as_tensor(inputs, device=like.device)
        return tensor.to(like.dtype) if tensor.is_floating_point() else tensor
    if type(inputs) is dict:
        return {name: placed(value, like) for name, value in inputs.items()}
    if type(inputs) in (list, tuple):
        return type(inputs)(placed(value, like) for value in inputs)
    return inputs


def call(network: torch.nn.Module, inputs: Any) -> None:
    """A dict goes in as keywords if `forward` names them; else whole, or else as its one value."""
    if not isinstance(inputs, Mapping):
        network(inputs)
        return
    accepted = inspect.signature(network.forward).parameters
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in accepted.values()):
        named = dict(inputs)
    else:
        named = {name: value for name, value in inputs.items() if name in accepted}
    required = [
        name
        for name, parameter in accepted.items()
        if parameter.default is parameter.empty and parameter.kind < parameter.VAR_POSITIONAL
    ]
    # A lone argument among other keys, as in forward(x) for {"x", "mask"}, may be the whole dict.
    ways = [((), named)] if named and set(required) <= set(named) else []
    ways.append(((inputs,), {}))  # type: ignore[arg-type]
    if len(inputs) == 1:
        ways.append((tuple(inputs.values()), {}))
    errors = []
    for arguments, keywords in ways:
        try:
            network(*arguments, **keywords)
        except (TypeError, AttributeError, LookupError) as error:
            errors.append(error)
        else:
            return
    raise ValueError(
        f"The network takes the keys {quoted([str(k) for k in inputs])} neither as keywords nor "
        "as a dict. Give batches of (inputs, targets)."
    ) from errors[0]


def tensors_in(inputs: Any) -> Iterator[Tensor]:
    if isinstance(inputs, Tensor):
        yield inputs
    elif isinstance(inputs, Mapping):
        for name in sorted(inputs, key=str):
            yield from tensors_in(inputs[name])
    elif isinstance(inputs, list | tuple):
        for value in inputs:
            yield from tensors_in(value)


def _target_keys(batch: Mapping[str, Any], key: str | None) -> list[str]:
    return [name for name in (_TARGET_KEYS if key is None else (key,)) if name in batch]

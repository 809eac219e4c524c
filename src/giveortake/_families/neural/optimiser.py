"""Adam in the eigenbasis of each layer's gradients: one-sided SOAP (Vyas et al. 2024).

All members take each step together.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional

from giveortake._families.neural.network import Parameters

# Adam's two memories. The second is short, since the basis that it is kept in turns.
_MOMENTUM, _SMOOTHING = 0.9, 0.95
# Times the rate: over a thousand steps an unused weight loses a fifth.
_WEIGHT_DECAY = 0.02
# A steady pull to zero switches off inputs and cosines that do not help. Gates move twice as fast
# as weights, to do so before the noise has been learnt.
_GATE_DECAY, _GATE_RATE = 0.03, 2.0
# A level is in few batches, so it moves faster; the pull keeps a rare one near the others.
_EMBEDDING_DECAY, _EMBEDDING_RATE = 0.3, 3.0
# The gradients' scatter changes slowly: it takes in every fourth step, and remembers ten of those.
_SCATTER_STEPS, _SCATTER_MEMORY = 4, 0.9
# A new basis costs several steps. It is found after this many or, later, this share of all so far.
_REFRESH_STEPS, _REFRESH_SHARE = 40, 0.25
# For a wider layer, finding and applying the basis would cost more than it saves.
_WIDEST_ROTATION = 256
# The running average of the parameters spans the last quarter of the steps, and at most 33.
_LEAST_AVERAGING, _AVERAGED_PARTS = 0.03, 4


class Optimiser:
    """Owns the parameters. They are views of one flat tensor, so most of a step is a few calls."""

    def __init__(self, initial: Parameters, device: torch.device) -> None:
        self._shapes = {name: values.shape for name, values in initial.items()}
        self._rotated = [
            name
            for name, shape in self._shapes.items()
            if name.startswith("weight") and shape[2] <= _WIDEST_ROTATION
        ]
        values = [torch.from_numpy(initial[name]).flatten() for name in self._shapes]
        self.flat = torch.cat(values).to(device)
        self.average = self.flat.clone()
        self.parameters = self.views(self.flat)
        self._work, self._first, self._second = (torch.zeros_like(self.flat) for _ in range(3))
        self._works, self._firsts = self.views(self._work), self.views(self._first)
        # The backward pass fills these. Those that need no rotation are in their place already.
        self.gradients = self._works | {n: self._works[n].clone() for n in self._rotated}
        self._scatters = {n: self.gradients[n].mT @ self.gradients[n] for n in self._rotated}
        self._bases: dict[str, Tensor] = {}
        self._steps = self._next_refresh = 0

    def views(self, flat: Tensor) -> Parameters:
        parts = flat.split([math.prod(shape) for shape in self._shapes.values()])
        return {n: part.view(s) for (n, s), part in zip(self._shapes.items(), parts, strict=True)}

    def step(self, rate: float) -> None:
        """Move the parameters by what `gradients` holds."""
        self._rotate()
        self._steps += 1
        work = self._work
        self._first.lerp_(work, 1 - _MOMENTUM)
        self._second.lerp_(work.square_(), 1 - _SMOOTHING)
        torch.add(self._second, 1e-16, out=work).rsqrt_().mul_(self._first)
        size = rate * math.sqrt(1 - _SMOOTHING**self._steps) / (1 - _MOMENTUM**self._steps)
        for name, parameter in self.parameters.items():
            direction = self._works[name]
            if name in self._bases:
                decay = 1 - rate * _WEIGHT_DECAY
                parameter.baddbmm_(direction, self._bases[name].mT, beta=decay, alpha=-size)
            elif name == "gate":
                parameter.add_(direction, alpha=-size * _GATE_RATE)
                parameter.copy_(functional.softshrink(parameter, rate * _GATE_DECAY))
            elif name == "embedding":
                parameter.mul_(1 - rate * _EMBEDDING_DECAY)
                parameter.add_(direction, alpha=-size * _EMBEDDING_RATE)
            else:
                parameter.add_(direction, alpha=-size)
        share = _AVERAGED_PARTS / (self._steps - 1 + _AVERAGED_PARTS)
        self.average.lerp_(self.flat, max(share, _LEAST_AVERAGING))

    def _rotate(self) -> None:
        refresh = self._steps >= self._next_refresh
        if refresh:
            self._next_refresh += max(_REFRESH_STEPS, int(_REFRESH_SHARE * self._steps))
        for name in self._rotated:
            gradient = self.gradients[name]
            if self._steps % _SCATTER_STEPS == 0:
                self._scatters[name].baddbmm_(gradient.mT, gradient, beta=_SCATTER_MEMORY)
            if refresh:
                self._refresh(name)
            torch.bmm(gradient, self._bases[name], out=self._works[name])

    def _refresh(self, name: str) -> None:
        scatter = self._scatters[name].nan_to_num(0.0, 0.0, 0.0).cpu()  # small: faster off the GPU
        scatter = scatter / scatter.amax((1, 2), keepdim=True).clamp_min(1e-30)
        scatter.diagonal(dim1=1, dim2=2).add_(1e-6)  # above float32's rounding
        try:
            basis = torch.linalg.eigh(scatter)[1]
        except torch.linalg.LinAlgError:
            basis = torch.linalg.eigh(scatter.double())[1].float()
        basis = basis.to(self.flat.device).contiguous()
        if name in self._bases:
            self._firsts[name].copy_(self._firsts[name] @ self._bases[name].mT @ basis)
        self._bases[name] = basis

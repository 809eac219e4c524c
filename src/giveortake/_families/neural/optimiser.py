"""Adam in the eigenbasis of each layer's gradients: one-sided SOAP (Vyas et al. 2024).

All members take each step together.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from giveortake._families.neural.network import Parameters

_MOMENTUM, _SMOOTHING = 0.9, 0.95
_WEIGHT_DECAY = 0.02
_GATE_DECAY = 0.03
_GATE_RATE = 2.0
_REFRESH_STEPS = 40
_WIDEST_ROTATION = 256


class Optimiser:
    """Owns the parameters. They are views of one flat tensor, so most of a step is a few calls."""

    def __init__(self, initial: Parameters, device: torch.device) -> None:
        self._shapes = {name: values.shape for name, values in initial.items()}
        values = [torch.from_numpy(initial[name]).flatten() for name in self._shapes]
        self.flat = torch.cat(values).to(device)
        self.average = self.flat.clone()
        self.parameters = {k: v.detach().requires_grad_() for k, v in self.views(self.flat).items()}
        self._work, self._first, self._second = (torch.zeros_like(self.flat) for _ in range(3))
        self._works, self._firsts = self.views(self._work), self.views(self._first)
        self._scatters = {
            name: self.flat.new_zeros(shape[0], shape[2], shape[2])
            for name, shape in self._shapes.items()
            if name.startswith("weight") and shape[2] <= _WIDEST_ROTATION
        }
        self._bases: dict[str, Tensor] = {}
        self._steps = 0

    def views(self, flat: Tensor) -> Parameters:
        parts = flat.split([math.prod(shape) for shape in self._shapes.values()])
        return {n: part.view(s) for (n, s), part in zip(self._shapes.items(), parts, strict=True)}

    def step(self, loss: Tensor, rate: float) -> None:
        gradients = torch.autograd.grad(loss, list(self.parameters.values()))
        for name, gradient in zip(self.parameters, gradients, strict=True):
            if name not in self._scatters:
                self._works[name].copy_(gradient)
                continue
            if self._steps % 4 == 0:
                self._scatters[name].baddbmm_(gradient.mT, gradient, beta=0.9)
            if self._steps % _REFRESH_STEPS == 0:
                self._refresh(name)
            torch.bmm(gradient, self._bases[name], out=self._works[name])
        self._steps += 1
        work = self._work
        self._first.lerp_(work, 1 - _MOMENTUM)
        self._second.lerp_(work.square_(), 1 - _SMOOTHING)
        torch.add(self._second, 1e-16, out=work).rsqrt_().mul_(self._first)
        size = rate * math.sqrt(1 - _SMOOTHING**self._steps) / (1 - _MOMENTUM**self._steps)
        for name, parameter in self.parameters.items():
            if name in self._bases:
                decay = 1 - rate * _WEIGHT_DECAY
                parameter.data.baddbmm_(
                    self._works[name], self._bases[name].mT, beta=decay, alpha=-size
                )
            elif name in ("gain", "amplitude"):
                # A steady pull to zero switches off inputs and cosines that do not help.
                moved = torch.add(parameter.data, self._works[name], alpha=-size * _GATE_RATE)
                parameter.data.copy_(torch.nn.functional.softshrink(moved, rate * _GATE_DECAY))
            else:
                parameter.data.add_(self._works[name], alpha=-size)
        self.average.lerp_(self.flat, max(0.03, 4 / (self._steps + 3)))

    def _refresh(self, name: str) -> None:
        scatter = self._scatters[name].nan_to_num(0.0, 0.0, 0.0).cpu()  # small: faster off the GPU
        scatter = scatter / scatter.amax((1, 2), keepdim=True).clamp_min(1e-30)
        scatter.diagonal(dim1=1, dim2=2).add_(1e-6)
        try:
            basis = torch.linalg.eigh(scatter)[1]
        except torch.linalg.LinAlgError:
            basis = torch.linalg.eigh(scatter.double())[1].float()
        basis = basis.to(self.flat.device).contiguous()
        if name in self._bases:
            self._firsts[name].copy_(self._firsts[name] @ self._bases[name].mT @ basis)
        self._bases[name] = basis

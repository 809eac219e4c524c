"""From a network's raw outputs to valid parameters, for NumPy and PyTorch alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Softplus = Callable[[Any], Any]


def variance_link(raw: Any, softplus: Softplus) -> Any:
    """Softplus gives the std: it cannot overflow as exp does, and squaring reaches small values."""
    return (softplus(raw) + 1e-5) ** 2


def evidence_links(nu: Any, alpha: Any, beta: Any, softplus: Softplus) -> tuple[Any, Any, Any]:
    """ν > 0, α > 1 and β > 0, by margins that float32 can hold."""
    return softplus(nu) + 1e-6, softplus(alpha) + (1 + 1e-4), variance_link(beta, softplus)

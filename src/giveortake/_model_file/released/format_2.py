"""Records of format 2 that have no class today, as the records that took their place."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from giveortake._core.records import Fields
from giveortake._model_file.released.format_1 import Build


def _mixed_model(fields: Fields, build: Build) -> Any:
    """Each grouping held the part of the fixed weights' covariance that it `passed_on`, which was
    as uncertain as its spread. The rest was as uncertain as the noise."""
    posterior, effects = fields.pop("posterior"), fields.pop("effects")
    parts = [(own.pop("passed_on"), own["df"]) for own in effects]
    parts.append((posterior.root @ posterior.root.T - sum(part for part, _ in parts), posterior.df))
    slopes = np.array([part * np.sqrt(2 / df) for part, df in parts])
    part = build("linear model", fields | {"posterior": replace(posterior, slopes=slopes)})
    return build(
        "model with effects", {"part": part, "effects": [build("effects", own) for own in effects]}
    )


RETIRED: dict[str, Callable[[Fields, Build], Any]] = {
    "random effects": lambda fields, _: fields,
    "mixed model": _mixed_model,
}

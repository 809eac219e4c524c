"""Boosted trees as flat arrays. LightGBM grows and walks them, and no text of its is saved."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array


@record("boosted trees")
@dataclass(frozen=True)
class Boosted:
    """Tree t belongs to member t modulo `n_members`. The splits of all trees lie end to end, and
    so do their leaves."""

    n_members: int
    n_columns: int
    sizes: Array
    """Each tree's number of splits. It has one leaf more."""
    columns: Array
    thresholds: Array
    """A value above it goes right."""
    children: Array
    """Shape (splits, 2): a later split of the same tree, or the complement of one of its leaves."""
    values: Array

    def __post_init__(self) -> None:
        sound = (
            all(own.dtype.kind == "u" and own.ndim == 1 for own in (self.sizes, self.columns))
            and self.children.dtype.kind == "i"
            and min(self.n_members, self.n_columns, len(self.sizes)) > 0
            and len(self.sizes) % self.n_members == 0
            and self.columns.shape == self.thresholds.shape == (self.sizes.sum(),)
            and self.children.shape == (len(self.columns), 2)
            and self.values.shape == (len(self.columns) + len(self.sizes),)
            and np.all(self.columns < self.n_columns)
            and all(np.isfinite(own).all() for own in (self.thresholds, self.values))
        )
        if sound:  # every walk then ends, and stays inside its tree
            sizes = self.sizes.astype(int)
            size, start = (
                np.repeat(own, sizes)[:, None] for own in (sizes, sizes.cumsum() - sizes)
            )
            place, child = np.arange(len(size))[:, None] - start, self.children
            sound = bool(
                np.all(np.where(child < 0, ~child <= size, (place < child) & (child < size)))
            )
        if not sound:
            raise ValueError("The arrays of a boosted model do not describe trees.")

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def of(cls, boosters: Sequence[Any], n_rounds: int) -> Boosted:
        """From the first rounds of LightGBM's boosters, one for each member."""
        each = [list(_read(own.model_to_string(num_iteration=n_rounds))) for own in boosters]
        stump = {"leaf_value": "0"}
        trees = [own[at] if at < len(own) else stump for at in range(n_rounds) for own in each]

        def joined(key: str, kind: type) -> Array:
            return np.array(" ".join(tree.get(key, "") for tree in trees).split(), kind)

        exact = joined("threshold", float)
        # Inputs are in single precision, so a threshold that is rounded down splits them the same.
        thresholds = np.clip(exact, -3e38, 3e38).astype(np.float32)
        thresholds = np.where(thresholds > exact, np.nextafter(thresholds, -np.inf), thresholds)
        children = [joined(f"{side}_child", np.int16) for side in ("left", "right")]
        return cls(
            n_members=len(boosters),
            n_columns=boosters[0].num_feature(),
            sizes=np.array([int(tree.get("num_leaves", 1)) - 1 for tree in trees], np.uint16),
            columns=joined("split_feature", np.uint16),
            thresholds=thresholds,
            children=np.column_stack(children),
            values=joined("leaf_value", np.float32),
        )

    def by_member(self, inputs: Array) -> Array:
        """Shape (rows, members), from finite inputs in single precision."""
        if not len(inputs):
            return np.zeros((0, self.n_members))
        found = self._booster.predict(inputs, raw_score=True, num_threads=1)
        return found.reshape(len(inputs), self.n_members)

    @cached_property
    def _booster(self) -> Any:
        import lightgbm

        names = " ".join(f"x{at}" for at in range(self.n_columns))
        lines = ["tree", "version=v4", f"num_class={self.n_members}"]
        lines += [f"num_tree_per_iteration={self.n_members}", "label_index=0"]
        lines += [f"max_feature_idx={self.n_columns - 1}", f"feature_names={names}"]
        lines += ["feature_infos=" + " ".join(["none"] * self.n_columns), ""]
        lines += [*self._written(), "end of trees", ""]
        return lightgbm.Booster(model_str="\n".join(lines))

    def _written(self) -> Iterator[str]:
        ends = np.cumsum(self.sizes, dtype=int)
        for at, (size, end) in enumerate(zip(self.sizes.tolist(), ends.tolist(), strict=True)):
            start = end - size
            entries = {
                "num_leaves": np.array([size + 1]),
                "num_cat": np.array([0]),
                "split_feature": self.columns[start:end],
                "threshold": self.thresholds[start:end],
                "left_child": self.children[start:end, 0],
                "right_child": self.children[start:end, 1],
                "leaf_value": self.values[start + at : end + at + 1],
            }
            yield f"Tree={at}"
            yield from (
                f"{key}={' '.join(map(repr, own.tolist()))}" for key, own in entries.items()
            )
            yield "\n"


def _read(text: str) -> Iterator[dict[str, str]]:
    for tree in text.partition("end of trees")[0].split("\nTree=")[1:]:
        yield dict(line.partition("=")[::2] for line in tree.splitlines())

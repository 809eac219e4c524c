import dataclasses
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from support import ROOT

import giveortake as gt
from giveortake._core import records
from giveortake._model_file.tree import pack, unpack

OLD = sorted((ROOT / "tests" / "fixtures").glob("format-1*/*.gt"))


def schema():
    gt.load(OLD[0])  # which imports every record
    gt.nn.BayesianLastLayer  # noqa: B018
    for tag, kind in sorted(records.BY_TAG.items()):
        if dataclasses.is_dataclass(kind.kind):
            names = [field.name for field in dataclasses.fields(kind.kind)]
        else:
            names = [*kind.kind._get_param_names(), *getattr(kind.kind, "_saved", ())]
        yield f"{tag} {kind.version}: {', '.join(names)}"


def test_no_record_changes_unnoticed():
    assert list(schema()) == Path(__file__).with_name("records.txt").read_text().splitlines()


def test_a_renamed_field_comes_in_through_an_upgrade(monkeypatch):
    old = dataclasses.make_dataclass("Old", ["std"])
    new = dataclasses.make_dataclass("New", ["variance"])
    monkeypatch.setitem(records.BY_CLASS, old, records.RecordType("toy", old, ()))
    tree = json.loads(json.dumps(pack(old(3.0), {})))
    upgraded = records.RecordType("toy", new, (lambda fields: {"variance": fields["std"] ** 2},))
    monkeypatch.setitem(records.BY_TAG, "toy", upgraded)
    assert unpack(tree, {}) == new(9.0)
    with pytest.raises(ValueError, match="no version 3"):
        unpack(tree | {"version": 3}, {})


@pytest.mark.parametrize("path", OLD, ids=lambda path: path.stem)
def test_an_old_file_saved_again_predicts_the_same(path, tmp_path):
    model, rows = gt.load(path), pl.read_csv(path.parent / "rows.csv")
    model.save(tmp_path / "m.gt")
    again = gt.load(tmp_path / "m.gt")
    assert np.array_equal(again.predict_interval(rows), model.predict_interval(rows))

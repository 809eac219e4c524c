import dataclasses
import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import safetensors
from support import ROOT

import giveortake as gt
from giveortake._core import records
from giveortake._model_file.tree import pack, unpack

FIXTURES = ROOT / "tests" / "fixtures"
OLD = sorted(FIXTURES.glob("format-1*/*.gt"))
TAG = r'"record": ?"([^"]+)"'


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


def test_every_record_is_in_a_fixture():
    found = set()
    for path in OLD:
        found.update(re.findall(TAG, json.dumps(pack(gt.load(path), {}))))
    for path in FIXTURES.glob("*/*.*"):
        if path.suffix in (".gt", ".safetensors"):
            with safetensors.safe_open(path, "numpy") as opened:
                found.update(re.findall(TAG, opened.metadata()["model"]))
    gt.nn.BayesianLastLayer  # noqa: B018
    assert set(records.BY_TAG) - found == {"network"}  # which lives only inside a migration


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

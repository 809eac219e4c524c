import json

import numpy as np
import polars as pl
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import ROOT, fixed_network, mixed_table

import giveortake as gt
from giveortake._model_file import archive

FIXTURES = ROOT / "tests" / "fixtures"
SAVED = FIXTURES / "format-1" / "linear.gt"
X, y = mixed_table()


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("*/*.gt")), ids=lambda p: f"{p.parent.name}/{p.stem}"
)
def test_files_of_every_release_open_whole(path):
    model, rows = gt.load(path), pl.read_csv(path.parent / "rows.csv")
    expected = json.loads((path.parent / "expected.json").read_text())[path.stem]
    assert_allclose(model.predict(rows), expected["mean"], 1e-6)
    assert_allclose(model.predict_interval(rows), expected["interval"], 1e-6)
    if "epistemic_std" in expected:
        assert_allclose(model.predict_dist(rows).epistemic_std(), expected["epistemic_std"], 1e-5)
    if "total_std" in expected:
        assert_allclose(model.predict_total(rows).std(), expected["total_std"], 0.05)
    for name in expected["attributes"]:
        assert hasattr(model, name)


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("*/last-layer.*")), ids=lambda p: p.parent.name
)
def test_last_layers_of_every_release_open(path):
    last = gt.nn.BayesianLastLayer.load(path, fixed_network())
    expected = json.loads((path.parent / "expected.json").read_text())[path.stem]
    assert_allclose(last.predict_dist(np.float32([[0], [9]])).std(), expected["std"], 1e-4)


def rewritten(folder, change, sign=False):
    with safetensors.safe_open(SAVED, "numpy") as opened:
        metadata, arrays = opened.metadata(), safetensors.numpy.load_file(SAVED)
    change(metadata, arrays)
    if sign:
        metadata["sha256"] = archive._digest(metadata["model"], arrays)
    safetensors.numpy.save_file(arrays, folder / "m.gt", metadata)
    return folder / "m.gt"


def test_each_kind_of_bad_file_has_its_own_message(tmp_path):
    with pytest.raises(ValueError, match="newer format 3"):
        gt.load(rewritten(tmp_path, lambda metadata, _: metadata.update(giveortake="3")))
    with pytest.raises(ValueError, match="not a giveortake model"):
        gt.load(rewritten(tmp_path, lambda metadata, _: metadata.pop("giveortake")))
    with pytest.raises(ValueError, match="not a giveortake model"):
        gt.load(FIXTURES / "format-1" / "rows.csv")
    for size in (0, 100, -1):
        (tmp_path / "m.gt").write_bytes(SAVED.read_bytes()[:size])
        with pytest.raises(ValueError, match="truncated"):
            gt.load(tmp_path / "m.gt")


@pytest.mark.parametrize("sign", [False, True])
@pytest.mark.parametrize(
    ("truth", "lie"),
    [
        ('"degree": 2', '"degree": 3'),
        ('"degree": 2', '"degree": 1000000000000'),
        ('"Posterior"', '"Popen"'),
        ('{"array": "0"}', '{"array": "1"}'),
    ],
)
def test_metadata_that_lies_is_refused(tmp_path, truth, lie, sign):
    def change(metadata, _):
        metadata["model"] = metadata["model"].replace(truth, lie)

    with pytest.raises(ValueError, match="damaged"):
        gt.load(rewritten(tmp_path, change, sign))


@given(st.integers(0, 10**6), st.integers(1, 255))
def test_no_changed_byte_changes_a_prediction(tmp_path_factory, place, flip):
    content, path = bytearray(SAVED.read_bytes()), tmp_path_factory.mktemp("flip") / "m.gt"
    content[place % len(content)] ^= flip
    path.write_bytes(content)
    try:
        model = gt.load(path)
    except ValueError as error:
        assert str(path) in str(error)
    else:
        assert np.array_equal(model.predict_interval(X), gt.load(SAVED).predict_interval(X))


def test_an_interrupted_save_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    (tmp_path / "m.gt").write_bytes(SAVED.read_bytes())
    monkeypatch.setattr("os.fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        gt.BayesianLinearRegressor().fit(X, y).save(tmp_path / "m.gt")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [SAVED.read_bytes()]

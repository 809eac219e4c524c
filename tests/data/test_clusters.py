import logging

import numpy as np
import polars as pl
import pytest
from sklearn.model_selection import KFold

import giveortake as gt
from giveortake._data.folds import given_splits
from giveortake._data.rows import Rows, fit_encoding
from giveortake._data.training import training_set

rng = np.random.default_rng(0)


def prepared(X, y):
    rows = Rows.of(X, y)
    return training_set(rows, fit_encoding(rows, True), np.random.default_rng(0))


@pytest.mark.parametrize("jitter", [0, 1e-3])
@pytest.mark.parametrize("width", [1, 4])
def test_replicates_share_a_fold(jitter, width):
    setting = rng.permutation(np.repeat(np.arange(20), 3))
    X = np.column_stack([rng.permutation(20) * 10.0**power for power in range(width)])[setting]
    data = prepared(X + rng.normal(0, jitter, X.shape) * X.std(0), rng.normal(size=60))
    assert data.n_clusters == 20
    assert all(len(set(data.folds[setting == one])) == 1 for one in range(20))


@pytest.mark.parametrize("width", [1, 2, 6])
def test_ordinary_rows_are_clusters_of_their_own(width):
    for n in (12, 40, 500):
        assert prepared(rng.normal(size=(n, width)), rng.normal(size=n)).n_clusters == n


def test_treatments_are_not_held_out_whole():
    X = pl.DataFrame({"diet": rng.choice(list("abcdefg"), 100), "male": rng.random(100) < 0.5})
    assert prepared(X, rng.normal(size=100)).n_clusters == 100


@pytest.mark.parametrize("copied", [3, 40, 100])
def test_any_number_of_copies_counts_as_weight(copied):
    rows = np.append(np.arange(100), np.arange(copied))
    data = prepared(rng.normal(size=(100, 2))[rows], rng.normal(size=100)[rows])
    assert len(data.y) == 100 and data.weights[0] == (1 if copied == 100 else 2)


def test_equal_counts_by_chance_are_no_copies():
    X = rng.integers(0, 12, (300, 2)).astype(float)
    assert len(prepared(X, rng.poisson(2, 300)).y) == 300


@pytest.mark.parametrize("cv", [5, KFold(5, shuffle=True, random_state=0)])
def test_no_cv_parts_twins(cv):
    clusters = np.repeat(np.arange(30), 2)
    for train, test in given_splits(cv, clusters, np.arange(60), 60, None, 0):
        assert not set(clusters[train]) & set(clusters[test])


def test_a_column_like_a_subject_is_pointed_out(caplog):
    X = pl.DataFrame({"Subject": np.repeat(np.arange(308, 316), 4), "day": np.tile(range(4), 8)})
    with caplog.at_level(logging.INFO, "giveortake"):
        gt.AutoRegressor().fit(X, rng.normal(size=32))
        assert "'Subject' looks like 8 subjects" in caplog.text
        caplog.clear()
        gt.AutoRegressor().fit(X, rng.normal(size=32), groups="Subject")
        assert "looks like" not in caplog.text

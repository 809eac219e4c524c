"""The flat arrays, against scikit-learn's own trees and plain NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from giveortake._families.trees.forest import DEEPEST, Forest
from giveortake._families.trees.growing import Grown, Ranked, grow
from giveortake._families.trees.neighbours import Leaves
from giveortake._families.trees.sample import MEMBERS, Sample
from giveortake._families.trees.trend import _PENALTIES, Ridges
from giveortake._targets.observed import Observed


def sample_of(n=300, width=3):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(n, width)).astype(np.float32)
    inputs[:, 0] = np.exp(inputs[:, 0]).round(1)
    y = inputs[:, 0] + np.sin(2 * inputs[:, 1]) + rng.normal(0, 0.3, n)
    return Sample(inputs, Observed.of(y), rng.integers(1, 4, n) * 1.0, np.arange(n) % MEMBERS)


def trees_of(sample, splitter="random", **options):
    rng, y = np.random.RandomState(0), sample.observed.value
    return [
        grow(Ranked.of(sample.inputs), y, weights, rng, splitter=splitter, **options)
        for weights in sample.member_weights
    ]


@pytest.mark.parametrize("splitter", ["best", "random"])
def test_values_reach_the_leaves_that_scikit_learn_finds_for_their_ranks(splitter):
    sample = sample_of()
    trees = trees_of(sample, splitter)
    grown = Grown.of(trees, Ranked.of(sample.inputs))
    forest, nodes = grown.pruned()
    expected = (
        np.column_stack([tree.apply(Ranked.of(sample.inputs).ranks) for tree in trees])
        + grown.roots
    )
    np.testing.assert_array_equal(nodes[forest.leaves(sample.inputs)], expected)


def test_pruning_stops_at_the_first_small_node_on_each_path():
    sample = sample_of()
    trees = trees_of(sample)
    forest, nodes = Grown.of(trees, Ranked.of(sample.inputs)).pruned(40)
    paths = trees[0].decision_path(Ranked.of(sample.inputs).ranks).toarray().astype(bool)
    stops = (trees[0].n_node_samples < 40) | (trees[0].children_left < 0)
    first = nodes[forest.leaves(sample.inputs)[:, 0]]
    np.testing.assert_array_equal(first, np.argmax(paths & stops, axis=1))


def test_a_leaf_holds_the_weighted_quantiles_of_the_rows_that_its_tree_saw():
    sample = sample_of()
    forest = Grown.of(trees_of(sample), Ranked.of(sample.inputs)).pruned(40)[0]
    reached, y = forest.leaves(sample.inputs), sample.observed.value
    quantiles = Leaves(forest, reached, sample).quantiles(y, 4)
    for leaf in np.unique(reached[:, 0]):
        weights = sample.member_weights[0] * (reached[:, 0] == leaf)
        repeated = np.repeat(y, weights.astype(int))
        expected = np.quantile(repeated, [1 / 8, 3 / 8, 5 / 8, 7 / 8], method="inverted_cdf")
        np.testing.assert_array_equal(quantiles[leaf], expected)


@pytest.mark.parametrize("shape", [(300, 3), (60, 250)])
def test_each_members_line_is_the_ridge_regression_of_its_own_rows(shape):
    sample = sample_of(*shape)
    X, y, weights = sample.inputs.astype(float), sample.observed.value, sample.member_weights[5]
    slopes, intercepts = Ridges(X, sample).fit(y)
    oracles = [Ridge(penalty * weights.sum()).fit(X, y, weights) for penalty in _PENALTIES]
    ours = X @ slopes[:, 5] + intercepts[5]
    assert min(np.abs(oracle.predict(X) - ours).max() for oracle in oracles) < 1e-6


def test_ranks_stand_for_values_between_their_neighbours():
    ranked = Ranked.of(np.array([[0, 5], [10, 5], [10, 7], [1000, 9]], dtype=np.float32))
    values = ranked.values_at(np.array([0, 0, 1]), np.array([1.25, 2.75, 1.75]))
    np.testing.assert_allclose(values, [5, 505, 6])


DAMAGES = {
    "a node that no root reaches": lambda f: {"splits": f.splits[::-1]},
    "lost nodes": lambda f: {"splits": f.splits[:-1]},
    "more splits than thresholds": lambda f: {"splits": np.full_like(f.splits, 255)},
    "lost thresholds": lambda f: {"thresholds": f.thresholds[:-1]},
    "a gap for a threshold": lambda f: {"thresholds": f.thresholds * np.nan},
    "a column past the last": lambda f: {"columns": f.columns + 3},
    "a negative column": lambda f: {"columns": f.columns.astype(int) - 1},
    "no trees": lambda f: {"n_trees": 0},
    "too many trees": lambda f: {"n_trees": 10**12},
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_arrays_are_refused(damage):
    sample = sample_of()
    forest = Grown.of(trees_of(sample), Ranked.of(sample.inputs)).pruned()[0]
    with pytest.raises(ValueError, match="do not describe trees"):
        replace(forest, **DAMAGES[damage](forest))


def test_a_tree_deeper_than_any_that_is_grown_is_refused():
    def chain(depth):
        splits = np.packbits([1] + [0, 1] * (depth - 1) + [0, 0])
        return Forest(1, 1, splits, np.zeros(depth, np.uint8), np.arange(depth, dtype=np.float32))

    values = np.array([[-1], [2.5], [99]], dtype=np.float32)
    assert chain(DEEPEST).leaves(values).ravel().tolist() == [0, 3, DEEPEST]
    with pytest.raises(ValueError, match="do not describe trees"):
        chain(DEEPEST + 1)

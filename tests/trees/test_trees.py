"""The tree family, by seeded simulation."""

import time
from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats
from sklearn.ensemble import ExtraTreesRegressor

from giveortake._data.training import TrainingSet
from giveortake._families.family import Task
from giveortake._families.trees.family import Trees
from giveortake._model_file import archive
from giveortake._targets.links import Bounds, Step
from giveortake._targets.target import Target


def task_of(X, y, links=(), **changes):
    rows = np.arange(len(y))
    data = TrainingSet(
        cells=X,
        features=X,
        y=y,
        censored=np.zeros(len(y), dtype=np.int8),
        weights=np.ones(len(y)),
        positions=rows,
        clusters=rows,
        folds=rows % 8,
        used=np.ones(X.shape[1], dtype=bool),
        n_rows=len(y),
        others=None,
    )
    data = replace(data, **changes)
    target = Target.fit(links, y, data.weights, data.censored)
    return Task(data, target, None, np.random.default_rng(0))


def fitted(X, y, links=(), **changes):
    return Trees().fit(task_of(X, y, links, **changes)).model


def inputs(n, seed=0, width=3):
    rng = np.random.default_rng(seed)
    return rng.uniform(-2, 2, (n, width)), rng


def surface(n, seed=0, noise=0.3):
    X, rng = inputs(n, seed, 4)
    truth = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] / 2 + X[:, 3]
    return X, truth + rng.normal(0, noise, n), truth


def coverage(dist, y, level):
    return np.mean(np.abs(dist.cdf(y) - 0.5) <= level / 2)


@pytest.fixture(scope="module")
def learner():
    return Trees().fit(task_of(*surface(1200)[:2]))


def test_intervals_hold_on_new_rows_and_on_held_out_ones(learner):
    X, y, _ = surface(3000, seed=1)
    dist = learner.model.predict(X)
    assert coverage(dist, y, 0.99) == pytest.approx(0.99, abs=0.01)
    for level, slack in [(0.5, 0.05), (0.9, 0.03)]:
        assert coverage(dist, y, level) == pytest.approx(level, abs=slack)
        assert coverage(learner.dist, surface(1200)[1], level) == pytest.approx(level, abs=slack)


def test_it_beats_a_plain_forests_mean(learner):
    X, _, truth = surface(1000, seed=1)
    plain = ExtraTreesRegressor(50, min_samples_leaf=5, random_state=0).fit(*surface(1200)[:2])
    assert np.std(learner.model.predict(X).mean() - truth) < 0.9 * np.std(plain.predict(X) - truth)


def test_ignorance_is_about_the_error_of_the_mean_and_falls_with_more_rows(learner):
    X, _, truth = surface(1000, seed=1)
    dist, early = learner.model.predict(X), fitted(*surface(150)[:2]).predict(X)
    ignorance = np.mean(dist.epistemic_std() ** 2)
    assert 0.5 < ignorance / np.mean((dist.mean() - truth) ** 2) < 2
    assert 0.5 < np.mean(dist.aleatoric_std() ** 2) / 0.3**2 < 2
    assert np.mean(early.epistemic_std() ** 2) > 1.5 * ignorance


def test_ignorance_grows_beyond_the_inputs_and_stays_finite(learner):
    X = np.zeros((4, 4))
    X[:, 3] = [0, 4, 40, 1e300]
    stds = learner.model.predict(X).epistemic_std()
    assert stds[1] > 3 * stds[0]
    assert np.all(np.diff(stds) > 0) and np.isfinite(stds).all()


def test_loadings_add_up_to_the_ignorance_and_tie_near_rows(learner):
    X = 1.2 * inputs(300, seed=2, width=4)[0]
    loadings = learner.model.shared(X).dense
    sizes = np.linalg.norm(loadings, axis=1)
    np.testing.assert_allclose(sizes, learner.model.predict(X).epistemic_std())
    directions, near = loadings / sizes[:, None], learner.model.shared(X + 0.005).dense
    assert np.mean((directions * near).sum(1) / np.linalg.norm(near, axis=1)) > 0.8
    assert np.mean((directions[1:] * directions[:-1]).sum(1)) < 0.3


def test_the_spread_follows_the_noise():
    X, rng = inputs(1500)
    y = np.where(X[:, 0] > 0, 3.0, 0.3) * rng.normal(size=1500)
    stds = fitted(X, y).predict(inputs(500, seed=1)[0] * [0, 1, 1] + [[-1, 0, 0], [1, 0, 0]] * 250)
    widths = stds.ppf(0.84) - stds.ppf(0.16)
    assert [widths[::2].mean() / 2, widths[1::2].mean() / 2] == pytest.approx([0.3, 3], rel=0.15)


def test_held_out_rows_find_no_signal_in_noise_though_each_has_twins():
    X, rng = inputs(100)
    clusters = np.repeat(np.arange(100), 4)
    y = rng.normal(size=100)[clusters] + rng.normal(0, 0.01, 400)
    for folds in (clusters % 8, clusters % 2 * 3, np.where(clusters < 50, clusters % 8, -1)):
        learner = Trees().fit(task_of(X[clusters], y, clusters=clusters, folds=folds))
        np.testing.assert_array_equal(learner.rows, np.flatnonzero(folds >= 0))
        assert np.std(learner.dist.mean() - y[learner.rows]) > 0.95 * y[learner.rows].std()


def test_held_out_scores_are_no_better_than_new_rows_get():
    gaps = []
    for seed in range(12):
        X, rng = inputs(48, seed, width=10)
        y = rng.normal(size=48)
        dist = Trees().fit(task_of(X, y)).dist
        gaps.append(dist.crps(y).mean() / (y.std() / np.sqrt(np.pi)))
    assert np.mean(gaps) > 1.0


def test_the_chance_of_a_pile_on_a_bound():
    X, rng = inputs(1500)
    task = task_of(X, np.maximum(X[:, 0] + rng.normal(size=1500), 0), [Bounds(0.0, np.inf)])
    new = inputs(1000, seed=1)[0]
    chances = task.target.finish(Trees().fit(task).model.predict(new)).pmf(0.0)
    assert np.mean(np.abs(chances - special.ndtr(-new[:, 0]))) < 0.05


def test_the_chance_of_each_rating():
    X, rng = inputs(1500)
    truth = np.array([0.1, 0.05, 0.5, 0.1, 0.25])
    y = rng.permutation(np.repeat(np.arange(1.0, 6.0), (1500 * truth).astype(int)))
    task = task_of(X, y, [Step(1.0)])
    dist = task.target.finish(Trees().fit(task).model.predict(inputs(300, seed=1)[0]))
    assert [dist.pmf(rating).mean() for rating in range(1, 6)] == pytest.approx(truth, abs=0.05)


@pytest.mark.parametrize("side", [-1, 1])
def test_censored_rows_lie_past_their_limit(side):
    X, rng = inputs(1200)
    truth = X[:, 0] + rng.normal(0, 0.5, 1200)
    hidden = side * truth > 0.5
    model = fitted(X, np.where(hidden, side * 0.5, truth), censored=side * hidden.astype(np.int8))
    new = inputs(500, seed=1)[0]
    assert np.mean(np.abs(model.predict(new).mean() - new[:, 0])) < 0.12


def test_a_heavy_tail_keeps_its_mean_and_its_shape():
    X, rng = inputs(3000)
    y = np.exp(1.5 * rng.normal(size=3000))
    dist = fitted(X[:1500], y[:1500]).predict(X[1500:])
    assert dist.mean().mean() == pytest.approx(y[:1500].mean(), rel=0.08)
    assert dist.logpdf(y[1500:]).mean() > stats.lognorm(1.5).logpdf(y[1500:]).mean() - 0.35


def test_one_wild_value_moves_little():
    X, rng = inputs(800)
    y = X[:, 0] + rng.normal(0, 0.3, 800)
    y[5] = 1e9
    new = inputs(500, seed=1)[0]
    dist = fitted(X, y).predict(new)
    assert np.quantile(np.abs(dist.mean() - new[:, 0]), 0.95) < 0.3
    assert np.quantile(dist.ppf(0.95) - dist.ppf(0.05), 0.95) < 1.5


def test_weights_are_frequencies():
    X, rng = inputs(800)
    high = rng.random(800) < 0.5
    model = fitted(X, 10 * high + rng.normal(size=800), weights=np.where(high, 3.0, 1.0))
    share = 3 * high.sum() / (3 * high.sum() + (~high).sum())
    assert model.predict(inputs(300, seed=1)[0]).sf(5.0).mean() == pytest.approx(share, abs=0.03)


def test_units_and_unused_features_do_not_matter():
    X, y, _ = surface(300)
    X[:, 1] = X[:, 1].round()
    new = surface(100, seed=1)[0].round(1)

    def moved(X, unused):
        return np.column_stack([X * [1e-9, 3, 7e8, 0.1] + [0, 1000, -5e9, 0.3], unused])

    dist = fitted(X, y).predict(new)
    other = fitted(moved(X, y), 3e-7 * y + 1e-4, used=np.arange(5) < 4)
    other = other.predict(moved(new, np.full(100, np.nan)))
    np.testing.assert_allclose((other.means - 1e-4) / 3e-7, dist.means, atol=1e-6)
    np.testing.assert_allclose(other.stds / 3e-7, dist.stds, atol=1e-6)


def test_a_row_does_not_depend_on_the_rows_beside_it(learner):
    X = surface(1200, seed=1)[0]
    dist, loadings = learner.model.predict(X), learner.model.shared(X).dense
    for rows in ([700], [1199, 3, 600], []):
        some = learner.model.predict(np.asfortranarray(X[rows]))
        np.testing.assert_allclose(some.means, dist.means[rows], rtol=1e-9, atol=1e-12)
        np.testing.assert_allclose(some.stds, dist.stds[rows], rtol=1e-9)
        np.testing.assert_allclose(learner.model.shared(X[rows]).dense, loadings[rows], atol=1e-9)


@pytest.mark.parametrize("kind", ["line", "one high", "two values", "nearly all hidden"])
def test_awkward_targets_give_finite_positive_spreads(kind):
    X = inputs(40)[0]
    y = {"line": X[:, 0], "two values": X[:, 0] > 0}.get(kind, np.arange(40) == 7) * 1.0
    censored = np.where(y == 0, -1, 0) * (kind == "nearly all hidden")
    learner = Trees().fit(task_of(X, y, censored=censored))
    for dist in (learner.dist, learner.model.predict(X + 0.1)):
        assert np.all(dist.stds > 0) and np.isfinite(dist.logpdf(y + 5)).all()


def test_it_stands_aside_where_there_is_nothing_to_learn():
    X, y, _ = surface(40)
    assert Trees().suits(task_of(X, y), [])
    assert not Trees().suits(task_of(X[:39], y[:39]), [])
    assert not Trees().suits(task_of(X, np.full(40, 7.0)), [])
    assert not Trees().suits(task_of(np.ones((40, 2)), y), [])
    assert not Trees().suits(task_of(X, y, used=np.zeros(4, dtype=bool)), [])
    assert not Trees().suits(task_of(X, y, folds=np.zeros(40, dtype=int)), [])


def test_it_grows_fewer_trees_when_late_or_not_final(learner):
    X, y, _ = surface(300)
    late = Trees().fit(replace(task_of(X, y), deadline=time.perf_counter()))
    draft = Trees().fit(replace(task_of(X, y), final=False))
    assert late.model.trend.boosted is None
    assert late.model.forest.n_trees < draft.model.forest.n_trees < learner.model.forest.n_trees
    assert 0.8 < coverage(late.model.predict(surface(500, 1)[0]), surface(500, 1)[1], 0.9) < 0.97


def test_the_forest_has_a_sample_and_all_rows_are_judged(monkeypatch):
    monkeypatch.setattr("giveortake._families.trees.rows._MOST_ROWS", 400)
    monkeypatch.setattr("giveortake._families.trees.rows._AMPLE_ROWS", 100)
    X, y, _ = surface(2000)
    learner = Trees().fit(task_of(X, y))
    assert coverage(learner.dist, y, 0.9) == pytest.approx(0.9, abs=0.04)


def test_a_saved_model_is_small_and_predicts_the_same(learner, tmp_path):
    archive.write(learner.model, path := tmp_path / "trees.gt")
    X = surface(50, seed=1)[0]
    before, after = learner.model.predict(X), archive.read(path).predict(X)
    np.testing.assert_array_equal(after.means, before.means)
    np.testing.assert_array_equal(after.stds, before.stds)
    assert path.stat().st_size < 250_000


def test_parts_that_do_not_match_are_refused(learner):
    model = learner.model
    for part, damage in [
        (model, {"quantiles": model.quantiles[:-1]}),
        (model, {"forest": replace(model.forest, n_columns=9)}),
        (model.trend, {"steps": np.zeros(1)}),
        (model.trend, {"slopes": model.trend.slopes * np.nan}),
        (model.inputs, {"columns": model.inputs.columns[1:]}),
    ]:
        with pytest.raises(ValueError, match="not match"):
            replace(part, **damage)

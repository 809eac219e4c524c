import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from support import covered, noisy_line, run_python

import giveortake as gt
from giveortake._families.neural import batches, fitting, network
from giveortake.distributions import NormalInverseGamma

SMALL = {"n_members": 4, "max_steps": 100, "hidden_layer_sizes": (10, 10), "random_state": 0}
X, y = noisy_line(200)


def sinc(n, seed, reach=3):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-reach, reach, (n, 1))
    return x, np.sinc(3 * x[:, 0] / np.pi) + rng.normal(0, 0.02, n)


@pytest.mark.parametrize("head", ["point", "gaussian", "evidential", "mixture"])
def test_the_sinc_study(head):
    model = gt.NeuralRegressor(head=head, random_state=0).fit(*sinc(200, 0))
    x, target = sinc(3000, 1, reach=4)
    inside, dist = np.abs(x[:, 0]) <= 3, model.predict_dist(x)
    assert np.std((dist.mean() - np.sinc(3 * x[:, 0] / np.pi))[inside]) < 0.008
    assert 0.016 < np.median(dist.aleatoric_std()[inside]) < 0.025
    assert 0.86 < covered(model.predict_interval(x[inside]), target[inside]) < 0.95
    assert covered(model.predict_interval(x[~inside]), target[~inside]) > 0.85
    far = model.predict_dist([[4], [10], [100]]).epistemic_std()
    assert 5 * np.median(dist.epistemic_std()[inside]) < far[0] < far[1] < far[2]


def test_ignorance_grows_in_a_gap_and_shrinks_with_rows():
    def ignorance(n):
        x, target = sinc(n, 0)
        kept = np.abs(x[:, 0] - 1) > 0.7
        model = gt.NeuralRegressor(head="gaussian", n_members=4, max_steps=400, random_state=0)
        dist = model.fit(x[kept], target[kept]).predict_dist(
            np.r_[1, np.linspace(-2.5, 0, 30)][:, None]
        )
        return dist.epistemic_std()[0], np.median(dist.epistemic_std()[1:])

    (gap, few), (_, many) = ignorance(200), ignorance(2000)
    assert gap > 10 * few
    assert many < few * 2 / 3


@pytest.mark.parametrize("head", ["gaussian", "evidential"])
def test_noise_that_varies_is_followed(head):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, (2000, 1))
    noise = 3 + 27 * x[:, 0]
    model = gt.NeuralRegressor(head=head, n_members=4, max_steps=300, random_state=0)
    found = model.fit(x, rng.normal(500 + 80 * x[:, 0], noise)).predict_dist(x).aleatoric_std()
    assert np.median(np.abs(found / noise - 1)) < 0.1


@pytest.mark.parametrize(
    "options",
    [
        {"head": "evidential", "loss": "sos", "penalty": "amini2019", "n_members": 1},
        {"head": "evidential", "loss": "nll", "penalty": "amini2020", "n_members": 2},
        {"head": "evidential", "penalty": "meinert2023", "n_members": 3},
        {"head": "gaussian", "loss": "nll", "penalty": "residual", "penalty_strength": 1.0},
    ],
)
def test_other_recipes_learn_and_are_calibrated(options):
    new, target = noisy_line(1000, seed=1)
    held = []
    for seed in range(3):  # one member calibrates on 25 rows, so a single fit is rough
        model = gt.NeuralRegressor(**SMALL | {"max_steps": 300, "random_state": seed} | options)
        assert model.fit(X, y).score(new, target) > 0.8
        held.append(covered(model.predict_interval(new), target))
    assert 0.84 < np.mean(held) < 0.96


def test_each_output_gets_its_own_scaling():
    one, ten = (
        gt.NeuralRegressor(head="evidential", **SMALL).fit(X, y * k).predict_params(X)
        for k in (1, 10)
    )
    for name, factor in {"gamma": 10, "nu": 1, "alpha": 1, "beta": 100}.items():
        assert_allclose(ten[name], one[name] * factor, 1e-6)
    scaled = NormalInverseGamma(0, 2, 3, 4 * ten["beta"][0, 0] / one["beta"][0, 0])
    assert_allclose([scaled.aleatoric_std() ** 2, scaled.epistemic_std() ** 2], [200, 100], 1e-6)


@pytest.mark.parametrize("poison", [np.nan, 1e5])
def test_a_diverged_member_is_reported_and_left_out(poison, monkeypatch):
    def poisoned(*args):
        parameters = network.initial_parameters(*args)
        parameters["bias out"][2, :3] = poison
        return parameters

    monkeypatch.setattr(fitting, "initial_parameters", poisoned)
    with pytest.warns(UserWarning, match="1 of 4 networks diverged"):
        model = gt.NeuralRegressor(**SMALL).fit(X, y)
    assert model.history_["diverged"] == [2]
    assert model.predict_params(X)["weight"].shape == (200, 3, 3)
    assert model.score(X, y) > 0.8


def test_training_on_noise_stops_early_even_without_gradients_on():
    with torch.no_grad():
        model = gt.NeuralRegressor(n_members=4, random_state=0).fit(
            X, np.random.default_rng(0).normal(size=200)
        )
    assert model.history_["stop_reason"] == "the held-out loss had stopped improving"
    assert model.history_["best_step"] < model.history_["step"][-1] < 400


def test_members_hold_out_whole_folds_and_hide_each_row_twice():
    held = batches.hold_out(np.arange(400) % 8, 16, shared=False)
    assert set(held.sum(0)) == {2} and set(held.sum(1)) == {50}
    assert np.array_equal(held[:, :80], held[:, 80:160])


def test_weights_count_as_rows():
    x, target = np.zeros((200, 1)), np.resize([0.0, 10.0], 200) + np.linspace(0, 1, 200)
    model = gt.NeuralRegressor(head="point", **SMALL).fit(x, target, np.resize([3, 1], 200))
    assert model.predict(x[:1]) == pytest.approx(3, abs=0.6)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="With the gaussian head, loss must be one of"):
        gt.NeuralRegressor(head="gaussian", loss="sos").fit(X, y)
    with pytest.raises(ValueError, match="device 'cuda:99' cannot be used"):
        gt.NeuralRegressor(device="cuda:99").fit(X, y)
    code = """
import giveortake as gt, pytest
with pytest.raises(ImportError, match="needs PyTorch"):
    gt.NeuralRegressor().fit([[0], [1], [2]], [0, 1, 2])
"""
    run_python(code, without=("torch",))

"""A last layer with rows that the network has not seen, and with networks as people run them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from uncertainty import digits_run

import giveortake as gt
from giveortake.nn import BayesianLastLayer


@pytest.fixture
def case():
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Tanh(), nn.Dropout(), nn.Flatten()
    network, x = nn.Sequential(*layers, nn.Linear(8, 1)), torch.randn(900, 1, 4, 4)
    y = network.eval()(x).detach()[:, 0] + 0.1 * torch.randn(900)
    return network.train(), x, y


def fitted(network, x, y):
    return BayesianLastLayer(network, overfitted=False).fit([(x[:300], y[:300])])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["convolutional", "normalised", "dense"])
@pytest.mark.parametrize("seed", [11, 12])
def test_new_digits_are_held_after_recalibration(kind, seed):
    found = digits_run(seed, kind, 60)
    assert found["warned"] and found["training rows alone"] < 0.8
    assert 0.85 <= found["recalibrated"] <= 0.95 and 0.85 <= found["held_out"] <= 0.95


@pytest.mark.parametrize("n_targets", [1, 2])
def test_recalibration_is_a_copy_that_survives_saving(case, tmp_path, n_targets):
    network, x, y = case
    y = y if n_targets == 1 else torch.stack([y, 3 * y + 0.1 * torch.randn(900)], 1)
    last, later = fitted(network, x, y), y + 1 + 0.5 * torch.randn(y.shape)
    loader = DataLoader(TensorDataset(x[300:600], later[300:600]), 64, shuffle=True)
    fixed, truth = last.recalibrate(loader), (y + 1 + 0.5 * torch.randn(y.shape)).numpy()
    assert gt.evaluate(last.predict_dist(x), truth)["coverage"] < 0.3
    assert 0.85 < gt.evaluate(fixed.predict_dist(x), truth)["coverage"] < 0.95
    fixed.save(tmp_path / "last.gt")
    loaded = BayesianLastLayer.load(tmp_path / "last.gt", network)
    assert loaded.recalibration_ == fixed.recalibration_
    direct = BayesianLastLayer(network).fit([(x[:300], y[:300])], held_out=loader)
    for other in (loaded, direct, last.recalibrate(x[300:600], later[300:600])):
        assert_allclose(other.predict_dist(x).std(), fixed.predict_dist(x).std(), 1e-3)
    assert fixed.sample(x[:5], 7).shape == (7, *y[:5].shape)
    if n_targets == 2:  # the noise that was added is of each target's own
        assert abs(np.corrcoef(loaded.sample(x[:1], 4000, rng=0)[:, 0].T)[0, 1]) < 0.3
    more = fixed.update([(x[600:], y[600:])]).predict_dist(x)
    assert 0.85 < gt.evaluate(more, truth)["coverage"] < 0.95


def test_training_rows_as_held_out_and_a_network_that_moves_on(case, caplog):
    network, x, y = case
    last = fitted(network, x, y)
    last.recalibrate(x[300:400], y[300:400])
    assert "among those" not in caplog.text
    last.recalibrate(x[:100], y[:100])
    assert "among those" in caplog.text
    network[0].weight.data *= 1.2
    with pytest.warns(UserWarning, match="network has changed"):
        last.predict_dist(x)


def test_draws_and_totals_share_the_ignorance(case):
    network, x, y = case
    last = fitted(network, x, y)
    for own in (last, last.recalibrate(x[300:400], y[300:400])):
        draws, total = own.sample(x[400:], 4000, rng=0), own.predict_total(x[400:])
        assert_allclose(draws.std(0), own.predict_dist(x[400:]).std(), 0.08)
        assert_allclose(draws.sum(1).std(), total.std(), 0.06)
        assert total.std() > 1.4 * np.sqrt(own.predict_dist(x[400:]).var().sum())
        assert 0.001 < total.cdf(y[400:].sum().item()) < 0.999


def test_a_report_on_images(case, tmp_path):
    network, x, y = case
    last = fitted(network, x, y).recalibrate(x[300:600], y[300:600])
    gt.report(last, x[600:], y[600:], tmp_path / "a.html", by=np.arange(300) % 2)
    gt.report(last, DataLoader(TensorDataset(x[600:], y[600:]), 64), None, tmp_path / "b.html")
    for page in (path.read_text() for path in tmp_path.iterdir()):
        assert page.count('class="thumbnail"') == 10 and "Recalibrated" in page
        assert "How each column" not in page


def test_too_few_rows_to_rule_out_overfitting(case, caplog):
    network, x, y = case
    BayesianLastLayer(network).fit([(x[:15], y[:15])])
    assert "held_out=" in caplog.text


def test_two_threads_at_once(case):
    network, x, y = case
    last, parts = fitted(network, x, y), [x[:50], x[50:100]]
    expected = [last.predict_dist(part).mean() for part in parts]
    both_inside = threading.Barrier(2)
    network.register_forward_hook(lambda *_: [None, both_inside.wait(30)][0])
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda part: last.predict_dist(part).mean(), parts))
    assert_allclose(found, expected)
    assert network.training


def test_other_running_statistics_are_refused(case, tmp_path):
    network, x, y = case
    fitted(network, x, y).save(tmp_path / "last.gt")
    network(x + 1)  # in training mode
    with pytest.raises(ValueError, match="running statistics"):
        BayesianLastLayer.load(tmp_path / "last.gt", network)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_compiled_network_that_has_run(case):
    network, x, y = case
    expected = fitted(network, x, y).predict_dist(x).mean()
    compiled = torch.compile(network.eval(), backend="eager")
    with torch.no_grad():
        compiled(x[:300])
    assert_allclose(fitted(compiled, x, y).predict_dist(x).mean(), expected)


def test_a_list_of_large_targets_keeps_its_digits(case):
    network, x, y = case
    large = fitted(network, x, (y.double() + 1.7e9).tolist())
    assert_allclose(large.predict_dist(x).std(), fitted(network, x, y).predict_dist(x).std(), 1e-4)

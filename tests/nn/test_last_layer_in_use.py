"""Far rows, overfitted networks, dict batches and files."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.utils.data import DataLoader

import giveortake as gt
from giveortake.nn import BayesianLastLayer, EvidentialHead, evidential_nll

NOISE = 0.3


def rows(n, width=1, reach=(0.0, 2.0)):
    x = torch.empty(n, width).uniform_(*reach) * torch.randn(n, width).sign()
    return x, (2 * x[:, 0]).sin() + x[:, 0] + NOISE * torch.randn(n)


def trained(x, y, steps, activation=nn.ReLU, head=None):
    layers = nn.Linear(x.shape[1], 48), activation(), nn.Linear(48, 48), activation()
    network = nn.Sequential(*layers, head or nn.Linear(48, 1))
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(steps):
        optimiser.zero_grad()
        output = network(x)
        loss = evidential_nll(*output, y) if head else (output[:, 0] - y).square().mean()
        loss.backward()
        optimiser.step()
    return network


def held(last, x, y):
    return gt.evaluate(last.predict_dist(x), y.numpy())["coverage"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh])
def test_intervals_hold_among_the_rows_and_far_from_them(activation):
    x, y = rows(400)
    last = BayesianLastLayer(trained(x, y, 150, activation)).fit([(x, y)])
    assert 0.86 < held(last, *rows(2000)) < 0.94
    assert held(last, *rows(500, reach=(3, 5))) > 0.8
    assert held(last, *rows(500, reach=(10, 30))) > 0.8


def test_an_overfitted_networks_training_rows_do_not_set_the_noise():
    x, y = rows(150, width=5)
    network, new = trained(x, y, 300), rows(2000, width=5)
    assert held(BayesianLastLayer(network, overfitted=False).fit([(x, y)]), *new) < 0.5
    with pytest.warns(UserWarning, match="seems to have overfitted"):
        assert 0.85 < held(BayesianLastLayer(network).fit([(x, y)]), *new) < 0.995
    assert 0.85 < held(BayesianLastLayer(network).fit([rows(300, width=5)]), *new) < 0.95


def test_an_evidential_network_gets_ignorance_that_grows_and_keeps_its_noise():
    x = torch.empty(600, 1).uniform_(-2, 2)
    y = x[:, 0].sin() + (0.25 + 0.1 * x[:, 0]) * torch.randn(600)
    last = BayesianLastLayer(trained(x, y, 200, nn.SiLU, EvidentialHead(48))).fit([(x, y)])
    noise = last.predict_dist(torch.tensor([[-1.5], [1.5]])).aleatoric_std()
    assert_allclose(noise, [0.1, 0.4], rtol=0.25)
    ignorance = last.predict_dist(torch.tensor([[0.0], [4.0], [10.0], [100.0]])).epistemic_std()
    assert np.all(ignorance[1:] > 2 * ignorance[:-1])


class ByKeyword(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.out = nn.Linear(1, 8), nn.Linear(8, 1)

    def forward(self, x):
        return self.out(self.body(x).tanh())


class ByDict(ByKeyword):
    def forward(self, batch):
        return super().forward(batch["x"])


@pytest.mark.parametrize(("kind", "key"), [(ByKeyword, "x"), (ByKeyword, "pixels"), (ByDict, "x")])
def test_dict_batches_give_what_pairs_do(kind, key):
    (x, y), network, plain = rows(60), kind(), ByKeyword()
    plain.load_state_dict(network.state_dict())
    expected = BayesianLastLayer(plain).fit([(x, y)]).predict_dist(x).interval(0.9)
    loader = DataLoader([{key: a, "age": b} for a, b in zip(x, y, strict=True)], 16)
    with pytest.raises(ValueError, match=r"'age'.* as `target`"):
        BayesianLastLayer(network).fit(loader)
    last = BayesianLastLayer(network, target="age").fit(loader)
    assert_allclose(last.predict_dist(loader).interval(0.9), expected, atol=1e-4)
    assert_allclose(last.predict_dist({key: x}).interval(0.9), expected, atol=1e-4)


def test_a_saved_layer_predicts_and_updates_the_same(tmp_path):
    network, more, far, path = ByKeyword(), rows(40), rows(9, reach=(0, 9))[0], tmp_path / "last.gt"
    last = BayesianLastLayer(network, network.out).fit([rows(60)])
    last.save(path)
    loaded = BayesianLastLayer.load(path, network)
    for _ in range(2):
        assert_allclose(*(own.predict_dist(far).interval(0.9) for own in (last, loaded)), 1e-9)
        last.update([more])
        loaded.update([more])
    with pytest.raises(ValueError, match="other weights"):
        BayesianLastLayer.load(path, ByKeyword())
    with pytest.raises(ValueError, match=r"BayesianLastLayer\.load"):
        gt.load(path)

import copy

import pytest
import torch
from numpy.testing import assert_allclose
from torch.utils.data import DataLoader, TensorDataset

import giveortake as gt
from giveortake.nn import BayesianLastLayer


@pytest.fixture
def case():
    torch.manual_seed(0)
    network = torch.nn.Sequential(
        torch.nn.Conv1d(1, 3, 3),
        torch.nn.BatchNorm1d(3),
        torch.nn.Tanh(),
        torch.nn.Dropout(),
        torch.nn.Flatten(),
        torch.nn.Linear(9, 2),
    )
    x = torch.randn(200, 1, 5)
    return network, x, x[:, 0, :2] * 3 + 10 + torch.randn(200, 2) / 2


def test_it_is_the_linear_model_on_the_features_and_leaves_the_network_alone(case):
    network, x, y = case
    before = copy.deepcopy(network)
    dist = BayesianLastLayer(network).fit(DataLoader(TensorDataset(x, y), 32)).predict_dist(x)
    assert all(module.training and not module._forward_pre_hooks for module in network.modules())
    torch.testing.assert_close(network.state_dict(), before.state_dict())
    features = before.eval()[:-1](x).detach().numpy()
    oracle = gt.BayesianLinearRegressor(standardize=False).fit(features, y[:, 1])
    assert_allclose(dist[:, 1].interval(0.9), oracle.predict_interval(features).T, 1e-5)


def test_updates_equal_one_fit(case):
    network, x, y = case
    whole = BayesianLastLayer(network).fit([(x, y[:, 0])]).predict_dist([(x, y)])
    stepwise = BayesianLastLayer(network, "5").fit([(x[:30], y[:30, 0])])
    early = stepwise.predict_dist(x).epistemic_std()
    later = stepwise.update([(x[30:], y[30:, 0])]).predict_dist(x)
    assert_allclose(later.interval(0.9), whole.interval(0.9), 1e-5)
    assert later.epistemic_std().mean() < early.mean() / 2


def test_a_pair_in_place_of_a_loader_and_a_nan_input_are_named():
    last, x = BayesianLastLayer(torch.nn.Linear(2, 1)), torch.arange(20.0).reshape(10, 2).sin()
    with pytest.raises(ValueError, match="Give batches of"):
        last.fit((x, x[:, 0]))
    with pytest.raises(ValueError, match="Is an input NaN"):
        last.fit([(x, x.sum(1).cos())]).predict_dist(x * torch.nan)

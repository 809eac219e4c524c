"""The hand-written passes and likelihood, against autograd and SciPy."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats

from giveortake._data.scaler import Scaler
from giveortake._families.neural import passes, training
from giveortake._families.neural.heads import HEADS, head_named
from giveortake._families.neural.heads.head import NUMPY, Normals
from giveortake._families.neural.inputs import Inputs
from giveortake._families.neural.network import Network, initial_parameters
from giveortake._families.neural.objective import TORCH, Seen, negative_log_likelihood


@pytest.fixture
def case():
    """Two members' parameters, and rows with two graded inputs, a flag and two embedded columns."""
    rng = np.random.default_rng(0)
    features = np.column_stack([rng.normal(size=(21, 2)), rng.integers([2, 3, 4], size=(21, 3))])
    scaler = Scaler.fit(features, np.ones(21), np.arange(5) < 3)
    inputs = Inputs(scaler, [3, 4], [np.array([1, 2, 3, 0]), np.array([5, 6, 4, 7, 4])], [5, 6])
    initial = initial_parameters((0.0, 0.0), 2, (8, 6), inputs, 5.0, rng)
    moved = {name: values + rng.normal(0, 0.3, values.shape) for name, values in initial.items()}
    return moved, inputs.read(features)


def forward(parameters, batch):
    return passes.forward(parameters, *(torch.tensor(part.T).repeat(2, 1, 1) for part in batch))


def test_prediction_computes_what_training_did(case):
    parameters, batch = case
    trace = forward({name: torch.tensor(values) for name, values in parameters.items()}, batch)
    assert_allclose(Network.of(parameters).outputs(batch), trace.raw, atol=1e-5)


def test_the_backward_pass_is_autograds(case):
    parameters = {name: torch.tensor(v, requires_grad=True) for name, v in case[0].items()}
    trace = forward(parameters, case[1])
    trace.raw.sin().sum().backward()
    gradients = {name: torch.empty_like(values) for name, values in parameters.items()}
    with torch.no_grad():
        passes.backward(parameters, trace, trace.raw.cos(), gradients)
    for name, values in parameters.items():
        assert_allclose(gradients[name], values.grad, atol=1e-10, err_msg=name)


@pytest.mark.parametrize("name", HEADS)
def test_a_head_reads_its_outputs_alike_in_numpy_and_pytorch(name):
    head = head_named(name)
    raw = np.random.default_rng(0).normal(size=(2, len(head.start), 7))
    pairs = zip(head.normals(NUMPY, raw), head.normals(TORCH, torch.tensor(raw)), strict=True)
    for ours, theirs in pairs:
        assert ours is theirs is None or np.allclose(ours, theirs)


@pytest.mark.parametrize(
    ("low", "high"),
    [(-1, 0.5), (-np.inf, -3), (2, np.inf), (-np.inf, 40), (1, 1.01), (14, 15), (-np.inf, -30)],
)
def test_the_chance_of_an_interval_and_its_slopes(low, high):
    mean = torch.zeros(1, 1, 1, requires_grad=True)
    variance = torch.ones(1, 1, 1, requires_grad=True)
    value = high if np.isfinite(high) else low
    seen = Seen(*(torch.full((1, 1, 1), float(v)) for v in (value, value - low, high - value)))
    loss = negative_log_likelihood(Normals(mean, variance), seen)
    loss.backward()
    inside = stats.truncnorm(low, high)
    chance = stats.norm.logpdf(value) - inside.logpdf(value) if value < 30 else 0.0
    expected = -chance, -inside.mean(), (1 - inside.var() - inside.mean() ** 2) / 2
    found = loss.item(), mean.grad.item(), variance.grad.item()
    assert_allclose(found, expected, rtol=0.01, atol=0.006)


def test_the_training_thread_takes_the_callers_cuda_device(monkeypatch):
    chosen = []
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    monkeypatch.setattr(training, "device_named", lambda _: torch.device("cuda", 1))
    monkeypatch.setattr(training, "_train", lambda *_: list(chosen))
    assert training.train(training.Recipe(), {}, None) == [torch.device("cuda", 1)]

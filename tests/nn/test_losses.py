from functools import partial

import mpmath
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import integrate, stats

from giveortake import nn

GAMMA, NU, ALPHA, BETA, TARGET = EVIDENCE = torch.tensor(
    [[0.3, -2.0, 1.0], [2.0, 0.1, 7.0], [3.0, 1.2, 45.0], [4.0, 0.05, 9.0], [1.1, -2.5, 0.2]],
    dtype=torch.float64,
)
LOSSES = {
    "nll": (nn.GaussianHead, nn.gaussian_nll),
    "beta": (nn.GaussianHead, partial(nn.gaussian_nll, beta=0.5, residual_penalty=1.0)),
    "evidential": (nn.EvidentialHead, nn.evidential_nll),
    "sos": (nn.EvidentialHead, nn.evidential_sos),
    **{
        kind: (nn.EvidentialHead, partial(nn.evidence_penalty, kind=kind, power=power))
        for kind, power in (("amini2019", 2), ("amini2020", 1), ("meinert2023", 1))
    },
}
every_loss = pytest.mark.parametrize(("head", "loss"), LOSSES.values(), ids=LOSSES)


def test_gaussian_against_scipy():
    exact = -stats.norm(GAMMA, BETA.sqrt()).logpdf(TARGET)
    assert_allclose(nn.gaussian_nll(GAMMA, BETA, TARGET, reduction="none"), exact)
    variance = BETA.clone().requires_grad_()
    loss = nn.gaussian_nll(GAMMA, variance, TARGET, 0.5, reduction="sum")
    assert loss.item() == pytest.approx(exact @ BETA.sqrt().numpy())
    slope = (1 / BETA - (TARGET - GAMMA) ** 2 / BETA**2) / 2
    assert_allclose(torch.autograd.grad(loss, variance)[0], slope * BETA.sqrt())


def test_the_residual_penalty_inflates_the_std_by_root_three():
    variance = torch.linspace(1, 5, 401)
    loss = nn.gaussian_nll(
        0 * variance, variance, variance**0, residual_penalty=1, reduction="none"
    )
    assert variance[loss.argmin()] == pytest.approx(3, abs=0.02)


def test_evidential_nll_is_a_student():
    oracle = stats.t(2 * ALPHA, GAMMA, (BETA * (1 + NU) / (NU * ALPHA)).sqrt())
    assert_allclose(nn.evidential_nll(*EVIDENCE, reduction="none"), -oracle.logpdf(TARGET))
    huge, one = torch.tensor(1e6), torch.tensor(1.0)
    exact = mpmath.log(4 * mpmath.pi) / 2 - mpmath.log(mpmath.gammaprod([1e6 + 0.5], [1e6]))
    assert nn.evidential_nll(one, one, huge, one, one).item() == pytest.approx(float(exact), 1e-6)


def test_sum_of_squares_is_its_expectation():
    found = nn.evidential_sos(*EVIDENCE, reduction="none")
    for value, (gamma, nu, alpha, beta, y) in zip(found, EVIDENCE.T.tolist(), strict=True):

        def weighted(v, squared=(y - gamma) ** 2, nu=nu, prior=stats.invgamma(alpha, scale=beta)):  # noqa: B008
            return prior.pdf(v) * (squared + v / nu + v) / np.sqrt(v) / 2

        assert value == pytest.approx(
            sum(integrate.quad(weighted, *r)[0] for r in ((0, 1), (1, np.inf))), 1e-6
        )


def test_penalties_by_hand():
    case = torch.tensor([1.0, 2.0, 3.0, 8.0, -2.0])  # |r| = 3 and the Student-t scale is 2
    assert nn.evidence_penalty(*case, kind="amini2019", power=2) == 9 * 8
    assert nn.evidence_penalty(*case) == 3 * 7
    assert nn.evidence_penalty(*case, kind="meinert2023") == pytest.approx(1.5 * 7)


@pytest.mark.parametrize("name", [name for name in LOSSES if name != "beta"])
def test_gradients(name):
    head, loss = LOSSES[name]
    inputs = (GAMMA, BETA, TARGET) if head is nn.GaussianHead else EVIDENCE
    assert torch.autograd.gradcheck(loss, [tensor.clone().requires_grad_() for tensor in inputs])


@every_loss
@pytest.mark.parametrize("autocast", [False, True])
def test_extreme_outputs_stay_finite(head, loss, autocast):
    layer = head(4)
    with torch.no_grad():
        layer.linear.weight.copy_(torch.eye(*layer.linear.weight.shape))
    raw = torch.cartesian_prod(*[torch.tensor([-100.0, 0.0, 100.0])] * 4).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        value = loss(*layer(raw), torch.ones(len(raw)))
    value.backward()
    assert value.isfinite() and raw.grad.isfinite().all()


@every_loss
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_compiles_as_one_graph(head, loss):
    layer, features, target = head(4, 2), torch.randn(3, 5, 4), torch.randn(3, 5, 2)

    def whole(features, target):
        return loss(*layer(features), target)

    torch.compiler.reset()
    compiled = torch.compile(whole, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(features, target), whole(features, target))


@every_loss
def test_targets_never_broadcast(head, loss):
    output, target = head(4)(torch.randn(5, 4)), torch.randn(5)
    assert loss(*output, target) == loss(*output, target[:, None])
    with pytest.raises(ValueError, match="shape"):
        loss(*(tensor[:, 0] for tensor in output), target[:, None])


@pytest.mark.parametrize("name", ["nll", "evidential"])
def test_outputs_become_distributions(name):
    head, loss = LOSSES[name]
    output, target = head(4)(torch.randn(5, 4)), torch.randn(5)
    assert -output.to_distribution().logpdf(target.numpy()).mean() == pytest.approx(
        loss(*output, target).item(), 1e-4
    )

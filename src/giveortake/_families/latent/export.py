"""From a fit to the model that is kept: whole, or as small and quick as its error bars allow."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import optimize

from giveortake._core.types import Array
from giveortake._data.sampling import even_sample
from giveortake._families.latent.fitting import ProcessFit
from giveortake._families.latent.model import ExactModel, Spread
from giveortake._families.mixed.model import MixedModel
from giveortake._inference.satterthwaite import uncertainty
from giveortake._model.kernel import KernelBasis

_RANKS = (48, 96, 160, 256, 384)
# The root mean square of the log of the predicted variance over the exact one. It costs a quarter
# of its square in log score: at most 0.006.
_VARIANCE_TOLERANCE = 0.15
# In standard deviations of the prediction, for every probe.
_ROUNDING_TOLERANCE = 0.01
_PROBES, _MATCHED_ROWS = 64, 600
_GAP_LEVELS = (0.1, 0.3, 0.5, 0.7, 0.9, 1.0)


def whole_model(fit: ProcessFit, spread: Spread, rank: int | None = None) -> ExactModel:
    """With the exact mean, and the variance of a model on the leading `rank` columns."""
    return _diagonalised(fit, spread, rank)[0]


def with_groups(fit: ProcessFit, spread: Spread, centre: float, scale: float) -> MixedModel:
    """The whole model with its random effects, for the target `centre + scale * y`."""
    model, turn = _diagonalised(fit, spread, None)
    found = []
    for effects in uncertainty(*fit.fit.solved, learns_noise=True).effects:
        loadings, start = effects.loadings.copy(), effects.loadings.shape[2] - len(turn)
        loadings[:, :, start:] = loadings[:, :, start:] @ turn
        found.append(replace(effects, loadings=loadings).times(scale))
    return MixedModel(model.rescaled(centre, scale), found)


def _diagonalised(fit: ProcessFit, spread: Spread, rank: int | None) -> tuple[ExactModel, Array]:
    """Also the rotation from the solution's draws to the model's, apart from the level's."""
    basis, solution, known = fit.basis, fit.fit.solution, fit.cases.known
    whitening = basis.whitening[:, :rank]
    size = whitening.shape[1] + 1
    triangle = solution.triangle[:size, :size] / np.sqrt(solution.scale)
    precisions, turn = np.linalg.eigh(triangle[1:, 1:].T @ triangle[1:, 1:])
    precisions, turn = np.maximum(precisions[::-1], 1 / fit.amplitude), turn[:, ::-1]
    n_read = np.flatnonzero(whitening.any(1)).max(initial=-1) + 1
    model = ExactModel(
        basis=replace(basis, whitening=whitening[:n_read] @ turn),
        level=float(solution.mean[0]),
        weights=basis.whitening @ solution.mean[1:],
        offset=triangle[0, 1:] / triangle[0, 0] @ turn,
        variances=1 / precisions,
        level_variance=float(triangle[0, 0] ** -2),
        amplitude=fit.amplitude,
        noise=fit.noise.form,
        spread=spread,
        likelihood=fit.cases.likelihood,
        known=0.0 if known is None else float(known.mean()),
    )
    return model, triangle[1:, 1:] @ turn / np.sqrt(precisions) if solution.whitened else turn


def lean_model(fit: ProcessFit, spread: Spread) -> ExactModel:
    """With the fewest columns and digits that leave the predictions all but the same."""
    model = _fewest_columns(fit, spread)
    probes = fit.cases.features[even_sample(len(fit.cases.clusters), _PROBES)]
    exact = model.parts(probes)
    for basis in model.basis.rounded():
        rounded = replace(model, basis=basis)
        found = rounded.parts(probes)
        std = np.sqrt(exact.noise + exact.ignorance)
        error = np.abs(found.mean - exact.mean) + np.abs(
            np.sqrt(found.noise + found.ignorance) - std
        )
        if np.all(error < _ROUNDING_TOLERANCE * std):
            return rounded
    return model


def _fewest_columns(fit: ProcessFit, spread: Spread) -> ExactModel:
    """What the later columns add to the variance is close to a share of the prior variance that
    the leading ones miss, plus a share of the noise, plus a rising function of the gap from the
    nearest inducing point. All are fitted to the left-out variances."""
    design, amplitude = fit.fit.columns.dense, fit.amplitude
    ranks = [rank for rank in _RANKS if rank < 0.7 * design.shape[1]]
    if not ranks:
        return whole_model(fit, spread)
    some = even_sample(len(design), _MATCHED_ROWS)
    noise = np.tile(fit.noise.form(fit.by_row.mean[some], fit.inputs[some]), 2)
    # A new row may be of a known setting or of a new one.
    wanted = noise + np.append(fit.by_row.variance[some], fit.by_cluster.variance[some])
    knots, ramps = _ramps(fit, some)
    for rank in ranks:
        later = design[:, rank + 1 :]
        all_missed = amplitude * np.einsum("ij,ij->i", later, later) + fit.fit.missed
        missed = np.tile(all_missed[some], 2)
        loadings = design[some, : rank + 1] @ fit.fit.solution.root[: rank + 1, : rank + 1]
        known = noise + np.tile(np.einsum("ij,ij->i", loadings, loadings), 2)
        # A row that a leading column is centred on is not like a new row.
        rows = missed > max(1e-10 * amplitude, 1e-3 * np.median(missed))
        if rows.sum() < rank:
            continue
        terms = np.column_stack([missed, noise, amplitude * ramps])
        shares, error = _match(known[rows], terms[rows], wanted[rows])
        if error < _VARIANCE_TOLERANCE:
            wider = spread.noise_inflation + spread.inflation * shares[1]
            model = whole_model(fit, replace(spread, noise_inflation=float(wider)), rank)
            by_gap = np.array([knots, np.append(0, shares[2:].cumsum())]) if len(knots) else None
            familiar = float(all_missed.max() / amplitude)
            return replace(model, familiar=familiar, remaining=float(shares[0]), by_gap=by_gap)
    return whole_model(fit, spread)


def _ramps(fit: ProcessFit, rows: Array) -> tuple[Array, Array]:
    """Knots among the gaps of these rows, left out first alone and then with their clusters, and
    for each row how far it has come from each knot to the next."""
    basis = fit.basis
    if not isinstance(basis, KernelBasis):
        return np.zeros(0), np.zeros((2 * len(rows), 0))
    raw = basis.raw(fit.inputs[rows])
    with_own = basis.gaps(raw)
    own = np.flatnonzero(with_own < 1e-6)
    raw[own, raw[own].argmax(1)] = 0.0
    without_own = basis.gaps(raw)
    clusters = fit.cases.clusters
    replicated = np.bincount(clusters)[clusters[rows]] > 1
    gaps = np.append(np.where(replicated, with_own, without_own), without_own)
    knots = np.unique([0.0, *np.quantile(gaps, _GAP_LEVELS).clip(1e-6)])
    return knots, np.clip((gaps[:, None] - knots[:-1]) / np.diff(knots), 0, 1)


def _match(known: Array, terms: Array, wanted: Array) -> tuple[Array, float]:
    """Shares of `terms` that take `known` to `wanted`, and the relative error that is left."""
    found = wanted
    for _ in range(3):  # each row counts by its fitted variance, as in a gamma regression
        shares = optimize.nnls(terms / found[:, None], (wanted - known) / found)[0]
        found = known + terms @ shares
    return shares, float(np.sqrt(np.mean(np.log(found / wanted) ** 2)))

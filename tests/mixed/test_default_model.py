"""The default model with groups serves known subjects and new ones."""

import numpy as np
import polars as pl
import pytest
from support import covered

import giveortake as gt
from giveortake._blending import default


def panel(rng, effects, rows, first=0):
    subject = np.repeat(np.arange(len(effects)), rows)
    x = rng.uniform(0, 4, len(subject))
    y = x + effects[subject] + rng.normal(size=len(x))
    return pl.DataFrame({"x": x, "subject": subject + first}), y


def test_known_and_new_subjects(monkeypatch, tmp_path):
    quick = [family for family in default.FAMILIES if family.name in ("linear", "mixed")]
    monkeypatch.setattr(default, "FAMILIES", quick)
    rng = np.random.default_rng(0)
    effects = rng.normal(0, 2, 150)
    fitted = gt.AutoRegressor(random_state=0).fit(*panel(rng, effects, 3), groups="subject")
    fitted.save(tmp_path / "model.gt")
    model = gt.load(tmp_path / "model.gt")

    known, y = panel(rng, effects, 5)
    assert 0.84 < covered(model.predict_interval(known), y) < 0.96  # its std over seeds is 0.02
    assert model.predict_dist(known).std().mean() == pytest.approx(np.sqrt(1 + 1 / 3.25), 0.1)

    new, y = panel(rng, rng.normal(0, 2, 400), 10, first=1000)
    dist = model.predict_dist(new)
    assert 0.85 < covered(model.predict_interval(new), y) < 0.95
    assert dist.aleatoric_std().mean() == pytest.approx(1, abs=0.25)
    assert dist.epistemic_std().mean() == pytest.approx(2, abs=0.35)
    totals = np.transpose(model.predict_total(new, by=new["subject"]).interval(0.9))
    assert 0.83 < covered(totals, y.reshape(400, 10).sum(1)) < 0.96

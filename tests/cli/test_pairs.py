"""Two flags of `fit` work together, each with an effect. The pairs listed here are refused."""

import itertools
import re
from functools import cache

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import giveortake as gt
from giveortake._blending import default, families
from giveortake._cli.app import app

FLAGS = [
    "--target other",
    "--weight count",
    "--bounds 3.5:",
    "--step 0.25",
    "--censored side",
    "--y-std error",
    "--group subject",
    "--random site",
    "--time day",
    "--model kernel",
    "--degree 2",
    "--flat",
    "--curve line",
    "--formula ~poly(x,3)",
]
REFUSED = {
    # Only the default model forecasts.
    "--y-std": ["--time"],
    "--time": ["--model", "--degree", "--flat", "--curve", "--formula"],
    # A curve takes its subjects from --group, and a formula names its own.
    "--random": ["--time", "--curve", "--formula"],
    # Each of the two names another model.
    "--model": ["--degree", "--flat", "--curve", "--formula"],
    "--degree": ["--curve", "--formula"],
    "--flat": ["--curve", "--formula"],
    "--curve": ["--formula"],
}


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    rng, rows = np.random.default_rng(0), np.arange(30)
    x = rng.uniform(0, 5, 30)
    level = 3.5 + x + rng.normal(0, 0.7, 6)[rows % 6] + rng.normal(0, 0.7, 5)[rows % 5]
    table = pl.DataFrame(
        {name: np.maximum(np.round(4 * rng.normal(level, 0.5)) / 4, 3.5) for name in ("y", "other")}
    ).with_columns(
        x=x,
        count=1 + rows % 3,
        side=np.where(rows % 10 == 3, 1, 0),
        error=rng.uniform(0.2, 0.4, 30),
        subject=np.array(list("abcdef"))[rows % 6],
        site=np.array(list("vwxyz"))[rows % 5],
        day=rows,
    )
    folder = tmp_path_factory.mktemp("pairs")
    table.write_csv(folder / "rows.csv")

    @cache
    def run(*flags):
        """The message of a refusal, or else what the saved model predicts."""
        words = f"fit {folder}/rows.csv -t y --features x -o {folder}/m.gt {' '.join(flags)}"
        result = CliRunner().invoke(app, words.split(), catch_exceptions=False)
        if result.exit_code:
            return " ".join(result.output.split())
        model = gt.load(folder / "m.gt")
        return model.predict_quantiles(table, [0.001, 0.3, 0.9]).tolist()

    # The flags act through the target and the folds, which all families share.
    quick = [family for family in default.FAMILIES if family.name in ("linear", "mixed", "trees")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(default, "FAMILIES", quick)
        patch.setattr(families, "FAMILIES", quick)
        yield run


@pytest.mark.parametrize(("first", "second"), list(itertools.combinations(FLAGS, 2)))
def test_a_pair_of_flags(fit, first, second):
    both = fit(first, second)
    refused = second.split()[0] in REFUSED.get(first.split()[0], [])
    assert isinstance(both, str) == refused, both
    if refused:
        for flag in (first, second):
            name = flag.split()[0].lstrip("-").replace("-", ".")
            assert re.search(name, both), both
    else:
        assert np.isfinite(both).all()
        assert both not in (fit(first), fit(second))

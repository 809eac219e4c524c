"""What is too large is refused at a stated limit, before the memory is taken."""

import sys

import pytest
from support import ROOT, run_python

CAPPED = """
import resource, sys
import numpy as np, polars as pl
import giveortake as gt

gt.AutoRegressor, gt.FormulaRegressor, gt.read_table  # loaded before the cap
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
rng = np.random.default_rng(0)
try:
    {}
except ValueError as error:
    print(error)
"""
LABELS = "{k: rng.permutation(3000) % 1000 for k in 'abc'} | {'y': rng.random(3000)}"
TEXTS = "['a few words of text %d' % i for i in range(99)] + ['word ' * 6_000_000]"
CASES = {
    "terms": (
        "gt.FormulaRegressor('~ (.)^6').fit(rng.random((50, 40)), rng.random(50))",
        "2,000",
    ),
    "columns": (f"gt.FormulaRegressor('y ~ C(a) * C(b) * C(c)').fit({LABELS})", "10,000"),
    "comparisons": (
        "gt.FormulaRegressor('y ~ C(a)').fit({'a': np.arange(600) % 200, 'y': rng.random(600)})"
        ".compare('a')",
        "5,000",
    ),
    "language": (
        f"gt.AutoRegressor(words=['t']).fit({{'t': {TEXTS}}}, rng.random(100))",
        "1,000,000",
    ),
    "line": (
        f"pl.DataFrame({{'t': {TEXTS}, 'y': 1.5}}).write_csv(sys.argv[1]); "
        "gt.read_table(sys.argv[1])",
        "16,777,216",
    ),
}


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
@pytest.mark.parametrize("case", CASES)
def test_a_refusal_names_a_limit_of_the_manual(case, tmp_path):
    code, limit = CASES[case]
    said = run_python(CAPPED.format(code), tmp_path / "t.csv").stdout
    assert "Too many" in said and f" {limit}." in said
    assert f"| {limit} |" in (ROOT / "docs" / "files.md").read_text()

import shlex

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from typer.testing import CliRunner

import giveortake as gt
from giveortake._cli.app import app
from giveortake._data import training, words
from giveortake._data.cells import Labels
from giveortake._data.tokens import Counts, words_of

SCRIPTS = {"latin": (0x61, 26, " "), "devanagari": (0x915, 30, " "), "han": (0x4E00, 400, "")}


def titles(n, script="latin", seed=0, unknown=False):
    """Each has three of 60 words, whose effects add up."""
    (first, size, gap), fixed = SCRIPTS[script], np.random.default_rng(0)
    letters = first + fixed.integers(size, size=(120, 5 if gap else 2))
    lexicon, effects = np.array(["".join(map(chr, own)) for own in letters]), fixed.normal(size=120)
    rng = np.random.default_rng(seed)
    picks, x = 60 * unknown + rng.integers(60, size=(n, 3)), rng.normal(size=n)
    rows = pl.DataFrame({"title": [gap.join(own) for own in lexicon[picks]], "x": x})
    return rows, effects[picks].sum(1) + x + rng.normal(0, 0.3, n)


def fit(X, y, **options):
    return gt.AutoRegressor(random_state=0, **options).fit(X, y)


@pytest.fixture(scope="module")
def model():
    return fit(*titles(400))


@pytest.mark.parametrize("script", SCRIPTS)
def test_words_are_learnt_in_any_script(script):
    model, (X, y) = fit(*titles(300, script)), titles(500, script, seed=1)
    scores = gt.evaluate(model.predict_dist(X), y)
    assert scores["rmse"] < 0.55 * y.std() and 0.84 < scores["coverage"] < 0.97
    assert "Column 'title' is read as language. --words names others, or none." in model.notes_


def test_words_that_say_nothing_do_not_flatter_the_held_out_rows():
    X, y = titles(90)[0][["title"]], np.random.default_rng(5).normal(size=90)
    assert fit(X, y).leaderboard_["rmse"][0] > 0.95 * y.std()


def test_unknown_words_are_less_sure(model):
    known, (new, y) = titles(200, seed=1)[0], titles(200, seed=1, unknown=True)
    assert model.predict_dist(new).std().mean() > 2 * model.predict_dist(known).std().mean()
    assert gt.evaluate(model.predict_dist(new), y)["coverage"] > 0.85
    assert model.is_extrapolating(new).mean() > 0.8 > 0.2 > model.is_extrapolating(known).mean()
    drifted = [gt.drift(model, own).filter(column="title")["drifted"][0] for own in (known, new)]
    assert drifted == [False, True]


def test_a_saved_model_holds_no_text_and_predicts_the_same(model, tmp_path):
    X = titles(400)[0]
    model.save(path := tmp_path / "words.gt")
    assert X["title"][0].split()[0].encode() not in path.read_bytes()
    odd = pl.DataFrame({"title": [None, "", "!?", X["title"][0].upper(), X["title"][0]], "x": 0.0})
    found = gt.load(path).predict(odd)
    assert_allclose(found, [model.predict(odd[at])[0] for at in range(5)], 1e-6)
    assert_allclose(found[[0, 0, 3]], found[[1, 2, 4]], 1e-6)


def test_they_are_one_column_in_explain(model):
    found = gt.explain(model, titles(20, seed=1)[0])
    assert {"title", "x"} <= set(found.columns) and not any("words" in n for n in found.columns)
    assert found["title"].abs().mean() > found["x"].abs().mean()


@pytest.mark.parametrize(
    "form",
    ["S-{0:04d}", "Patient {0}", "{1:032x}", "user{0}@example.org", "{1:x} {2:x}", "site {3}"],
)
def test_identifiers_and_labels_are_no_language(form):
    rng = np.random.default_rng(0)
    texts = [form.format(at, *rng.integers(2**62, size=2), "abcdefg"[at % 7]) for at in range(500)]
    assert not words.is_language(Labels.of(texts))


def test_the_option_overrides(model):
    X, y = titles(60)
    assert any("an identifier" in note for note in fit(X, y, words=None).notes_)
    assert not any("identifier" in note for note in fit(X[:30], y[:30], words=["title"]).notes_)
    for option, message in [(["x"], "holds no text"), (["titel"], "title"), (3, "words must be")]:
        with pytest.raises(ValueError, match=message):
            fit(X, y, words=option)
    with pytest.raises(ValueError, match="characters in a cell"):
        model.predict({"title": ["a " * 600_000], "x": [0]})
    with pytest.raises(ValueError, match="Give candidates"):
        gt.suggest_table(model)
    with pytest.raises(TypeError, match=r"sparse matrix.*toarray"):
        fit(sparse.eye_array(60), y)


def test_the_ridge_is_the_dense_one():
    X, y = titles(35)
    counts, weights = Counts.of(X["title"]), np.arange(35) % 3.0
    vectors = counts.vectors(np.linspace(1, 2, len(counts.tokens)))
    matrix = vectors.times(np.eye(len(counts.tokens)))
    assert_allclose((matrix**2).sum(1), 2)
    gram = matrix.T * weights @ matrix + words._PENALTIES[5] * np.eye(matrix.shape[1])
    expected = np.linalg.solve(gram, matrix.T @ (weights * y))
    assert_allclose(words._ridge(vectors, y, weights)[:, 5], expected, atol=1e-6)


def test_marks_stay_in_their_words():
    found = words_of(pl.Series(["हिन्दी भाषा", "Ｃafé_au-LAIT 🙂", "東京x1"])).to_list()
    assert found == [["हिन्दी", "भाषा"], ["café", "au", "lait", "🙂"], ["東", "京", "x1"]]


def test_streamed_rows_and_a_long_text_are_learnt_from_a_sample(monkeypatch):
    monkeypatch.setattr(training, "MEMORY_ROWS", 500)
    monkeypatch.setattr(training, "_SAMPLE_ROWS", 500)
    monkeypatch.setattr(words, "_MOST_CHARACTERS", 6000)
    X, y = titles(1200)
    rows = dd.from_pandas(X.with_columns(y=y).to_pandas(), 3)
    model, (X, y) = fit(rows[["title", "x"]], rows["y"]), titles(400, seed=1)
    scores = gt.evaluate(model.predict_dist(X), y)
    assert scores["rmse"] < 0.55 * y.std() and 0.84 < scores["coverage"] < 0.97
    assert any("words of 'title' are learnt from" in note for note in model.notes_)


def test_the_command_line(tmp_path, monkeypatch):
    def run(line):
        result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
        return " ".join(result.output.split())

    monkeypatch.chdir(tmp_path)
    X, y = titles(80)
    X.with_columns(y=y).write_csv("rows.csv")
    run("fit rows.csv -t y --words title --report r.html")
    run("predict model.gt rows.csv -o out.csv")
    assert_allclose(pl.read_csv("out.csv")["prediction"], fit(X, y).predict(X), 1e-6)
    assert "read as language" in (tmp_path / "r.html").read_text()
    assert "an identifier" in run("fit rows.csv -t y --words none")
    assert "--words does not go with" in run("fit rows.csv -t y --words title --model kernel")


def test_numbers_that_are_codes_get_a_pointer():
    rng = np.random.default_rng(0)
    code, month = rng.integers(15, size=(2, 90))
    rows = {"store": code * 7 + 100, "month": month, "floor": rng.integers(15, size=90)}
    y = rng.normal(size=15)[code] * 3 + 3 * np.sin(month / 2.5)
    pointers = [note for note in fit(rows, y).notes_ if "--text" in note]
    assert len(pointers) == 1 and pointers[0].startswith("Column 'store' looks like 15 codes")

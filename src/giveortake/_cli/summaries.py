"""What the commands print when they are done."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import Any

import polars as pl

from giveortake._cli.curves import show_curve, show_limits
from giveortake._cli.terminal import say, show_table
from giveortake._estimators.base import describe
from giveortake._estimators.several import censoring_of, targets_of
from giveortake._metrics import evaluate
from giveortake._report import findings, notes
from giveortake._report.curve_words import effective_doses
from giveortake._report.figures import as_text
from giveortake._report.findings import Share, number


def show_fit(model: Any, alpha: float | None, ec: Sequence[float] = ()) -> None:
    if not (targets := targets_of(model)):
        _show_target(model, alpha, ec)
        return
    for name, own in targets.items():
        say(f"Target {name!r}:")
        _show_target(own, alpha, ec)
        say("")
    lines = zip(targets, model.correlation_, strict=True)
    show_table(
        ["correlation of errors", *targets],
        ([name, *(f"{value:.2f}" for value in line)] for name, line in lines),
    )


def _show_target(model: Any, alpha: float | None, ec: Sequence[float] = ()) -> None:
    description = describe(model)
    n_left_out = description.n_left_out
    counted = f"{model.n_rows_ - n_left_out:,} of " if n_left_out else ""
    say(f"Fitted to {counted}{model.n_rows_:,} rows. {description.headline}\n")
    if description.leaderboard is not None:
        show_table(
            ["model", "weight", "NLL", "CRPS", "RMSE", "90% held"],
            (
                [name, f"{weight:.0%}", f"{nll:.3f}", number(crps), number(rmse), f"{held:.0%}"]
                for name, weight, nll, crps, rmse, held in description.leaderboard.rows()
            ),
        )
    if lines := notes.horizon_lines(description.horizons):
        show_table(notes.HORIZON_HEADINGS, lines)
    if description.curve:
        show_curve(model)
        if ec:
            show_table(*as_text(effective_doses(model, ec)))
    elif description.terms:
        _show_terms(description.terms(0.95), description.ratio)
    if description.tests and len(tests := description.tests()):
        show_table(*as_text(tests))
    if description.coding:
        say(description.coding)
    if description.noise:
        say(description.noise)
    if alpha is not None:
        show_limits(model, alpha)
    if model.held_out_ is None:
        say("The rows are too few to hold any out.")
        return
    rows, y, dist = model.held_out_
    scores = evaluate(dist, y, censored=censoring_of(model, rows))
    say(findings.error_finding(scores, model.target_name_).sentence)
    say(findings.coverage_finding(Share.of(scores, len(y), 0.9), "held out").sentence)
    say(
        findings.noise_finding(
            dist, notes.remedy(description, "held out"), description.hidden
        ).sentence
    )
    for sentence in notes.subject_note(model):
        say(sentence)


def _show_terms(terms: pl.DataFrame, ratio: str = "") -> None:
    show_table(*as_text(terms, digits=4 if ratio else 7, ratio=ratio))


def show_search(search: Any, test_scores: dict[str, Any] | None) -> None:
    best = search.best_estimator_
    scores = search.results_.group_by("degree").max().sort("degree").select("degree", "score")
    show_table(["degree", "best score"], ([d, f"{score:.6f}"] for d, score in scores.rows()))
    say(
        f"Chosen by {search.criterion}: degree {best.basis.degree}, prior precision "
        f"{best.prior_precision_:.6g}, noise precision {best.noise_precision_:.6g}."
    )
    say(f"Score: {search.best_score_:.6f} per row. Time: {search.search_time_:.3f} s.")
    if test_scores is not None:
        say(f"Test score (mean log density): {-test_scores['nll']:.6f}.")
    say("")
    _show_terms(best.summary())
    say(describe(best).noise)


def show_scores(scores: dict[str, Any], target: str, coverage: float, by: str | None) -> None:
    share = Share.of(scores, scores["rows"], coverage)
    say(findings.error_finding(scores, target).sentence)
    say(findings.coverage_finding(share, "given").sentence + "\n")
    keys = ["rmse", "mae", "r2", "nll", "crps", "coverage", "width"]
    lines = [("all", scores), *scores.get("segments", {}).items()]
    show_table(
        [by or "", "rows", *keys],
        ([name, line["rows"], *(number(line[key], 4) for key in keys)] for name, line in lines),
    )


def show_json(scores: dict[str, Any]) -> None:
    def finite(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: finite(item) for key, item in value.items()}
        return value if math.isfinite(value) else None  # JSON has no NaN or infinity

    print(json.dumps(finite(scores), indent=2))

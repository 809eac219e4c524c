"""What a model's predictions show, in sentences that need no statistics."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import jinja2
import numpy as np
from scipy import stats

from giveortake._core.messages import number
from giveortake.distributions import Distribution

REPORT_ROWS = 20_000
# A smaller gain in coverage from tied outcomes changes no reader's verdict.
_NOTABLE_TIES = 0.02
_JUDGED_ROWS = 10
_ROWS = {
    "held out": "held-out rows",
    "new": "rows that the model had not seen",
    "seen": "rows that the model was fitted to, which flatter it",
    "given": "rows",
}


class Finding(NamedTuple):
    title: str
    figure: str
    sentence: str
    worrying: bool = False


@dataclass(frozen=True)
class Share:
    """How often an interval held, with the Wilson 95% range that sampling alone allows."""

    held: float
    n_rows: int
    promised: float
    asked: float | None = None
    """The interval's own level, where tied outcomes at its ends make it promise more."""

    @classmethod
    def of(cls, scores: dict[str, float], n_rows: int, coverage: float) -> Share:
        """From the scores of `evaluate` at that coverage."""
        promised = min(scores.get("promised_coverage", coverage), 1.0)
        return cls(scores["coverage"], n_rows, promised, coverage)

    @property
    def range(self) -> tuple[float, float]:
        test = stats.binomtest(round(self.held * self.n_rows), self.n_rows)
        return tuple(test.proportion_ci(method="wilson"))

    @property
    def verdict(self) -> str:
        # With very many rows, a gap too small to matter would otherwise count as a failure.
        (low, high), slack = self.range, 0.1 * min(self.promised, 1 - self.promised)
        if high < self.promised - slack:
            return "too narrow"
        if self.n_rows < _JUDGED_ROWS:
            return "too few rows to tell"
        return "wider than needed" if low > self.promised + slack else "as promised"


def percent(share: float) -> str:
    return f"{100 * share:.4g}%"


def error_finding(scores: dict[str, float], target: str) -> Finding:
    explained = ""
    if np.isfinite(scores["r2"]):
        explained = f" The model explains {min(scores['r2'], 0.9999):.1%} of the variation."
        explained = explained.replace("100.0%", "over 99.9%")
        explained = explained if scores["r2"] > 0 else " That is no better than a constant guess."
    sentence = (
        f"Predictions of {target} are typically off by {number(scores['mae'])} "
        f"(root mean square {number(scores['rmse'])}).{explained}"
    )
    return Finding("Typical error", f"± {number(scores['mae'])}", sentence, scores["r2"] <= 0)


def coverage_finding(share: Share, origin: str) -> Finding:
    low, high = share.range
    ending = {
        "as promised": "That agrees with the promise.",
        "too few rows to tell": "So few rows cannot check the promise.",
        "too narrow": "The intervals are too narrow: do not rely on them.",
        "wider than needed": "The intervals are wider than they need to be.",
    }[share.verdict]
    asked = share.promised if share.asked is None else share.asked
    if share.promised - asked >= _NOTABLE_TIES:
        ending = f"Counting the tied values at its ends, it promises {share.promised:.0%}. {ending}"
    sentence = (
        f"The {percent(asked)} interval held for {share.held:.0%} of {share.n_rows:,} "
        f"{_ROWS[origin]} ({low:.0%} to {high:.0%}, allowing for sampling error). {ending}"
    )
    return Finding("Intervals held", f"{share.held:.0%}", sentence, share.verdict == "too narrow")


def noise_finding(dist: Distribution, remedy: str | None = None, hidden: str = "") -> Finding:
    """`remedy` says what would lessen the ignorance, where more of the same rows would not.
    `hidden` says what it takes for noise."""
    noise, ignorance = dist.aleatoric_std() ** 2, dist.epistemic_std() ** 2
    if not np.isfinite(noise + ignorance).all():
        sentence = "The rows are too few to tell how large the noise is. More data would help."
        return Finding("Noise", "?", sentence, True)
    share = float(np.mean(noise / (noise + ignorance)))
    advice = hidden or "More rows would help little; new inputs or better measurements might."
    if share < 0.9:
        advice = (
            remedy or f"More rows could narrow the intervals by up to {1 - np.sqrt(share):.0%}."
        )
    if not ignorance.any():
        advice = (
            "This model leaves its own ignorance out, so it cannot say if more rows would help."
        )
    sentence = f"About {share:.0%} of the uncertainty is noise, the rest the model's ignorance. "
    return Finding("Share that is noise", f"{share:.0%}", sentence + advice)


def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("giveortake._report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"number": number, "percent": percent}
    return environment.get_template(name)

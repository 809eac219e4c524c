"""Simulated counts, trials, lifetimes and growth curves, with the models that R has answered.

`python outcomes.py` writes outcomes.json again. That needs Rscript, with lme4, glmmTMB, MASS,
survival, nlme and jsonlite.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from scipy import special

ANSWERS = Path(__file__).with_suffix(".json")
_FIXED, _GROUPED = "~ arm + x", "~ arm + x + (1 | who)"
# Each has a formula, its options, and R's call.
MODELS = {
    "poisson": (
        f"events {_FIXED}",
        {"likelihood": "poisson", "exposure": "years"},
        f"glm(events {_FIXED} + offset(log(years)), poisson, rows)",
    ),
    "negative-binomial": (
        f"lumpy {_FIXED}",
        {"likelihood": "negative-binomial", "exposure": "years"},
        f"MASS::glm.nb(lumpy {_FIXED} + offset(log(years)), rows)",
    ),
    "binomial": (
        f"hits {_FIXED}",
        {"likelihood": "binomial", "trials": "tries"},
        f"glm(cbind(hits, tries - hits) {_FIXED}, binomial, rows)",
    ),
    "beta-binomial": (
        f"streaks {_FIXED}",
        {"likelihood": "beta-binomial", "trials": "tries"},
        f"glmmTMB(cbind(streaks, tries - streaks) {_FIXED}, rows, betabinomial)",
    ),
    **{
        name: (
            f"life {_FIXED}",
            {"likelihood": name},
            f"survreg(Surv(life, 1 - running) {_FIXED}, rows, dist = '{name}')",
        )
        for name in ("weibull", "lognormal")
    },
    "yes or no in subjects": (
        f"cured {_GROUPED}",
        {"likelihood": "binomial"},
        f"glmer(cured {_GROUPED}, rows, binomial, nAGQ = 25)",
    ),
    "poisson in subjects": (
        f"visits {_GROUPED}",
        {"likelihood": "poisson", "exposure": "years"},
        f"glmer(visits {_GROUPED} + offset(log(years)), rows, poisson, nAGQ = 25)",
    ),
    "negative-binomial in subjects": (
        f"bursts {_GROUPED}",
        {"likelihood": "negative-binomial", "exposure": "years"},
        f"glmmTMB(bursts {_GROUPED} + offset(log(years)), rows, nbinom2)",
    ),
}
_R = """
suppressMessages({library(lme4); library(glmmTMB); library(survival); library(jsonlite)})
rows <- read.csv("rows.csv")
answer <- function(call) {
  fit <- eval(parse(text = call))
  table <- if (inherits(fit, "survreg")) summary(fit)$table else coef(summary(fit))
  if (is.list(table)) table <- table$cond
  spread <- if (grepl("who", call)) VarCorr(fit) else NULL
  if (inherits(fit, "glmmTMB")) spread <- spread$cond
  list(terms = unname(table[1:3, 1:2]), spread = sqrt(as.numeric(spread$who)))
}
found <- lapply(read_json("calls.json"), answer)
fit <- nlme::nlme(
  height ~ capacity / (1 + exp(-rate * (day - midpoint))), read.csv("plants.csv"),
  capacity + rate + midpoint ~ 1, nlme::pdDiag(capacity + midpoint ~ 1), ~plant, c(50, 0.3, 12)
)
spread <- as.numeric(nlme::VarCorr(fit)[1:2, 2])
found$growth <- list(terms = unname(summary(fit)$tTable[, 1:2]), spread = spread)
cat(toJSON(found, digits = I(7)))
"""


def outcomes(seed=0, n_subjects=60, each=3):
    rng, n = np.random.default_rng(seed), n_subjects * each
    who = np.repeat(np.arange(n_subjects), each)
    x, years, tries = rng.normal(size=n), rng.uniform(0.2, 4, n), rng.integers(3, 30, n)
    line, own = 0.2 + 0.6 * (who % 2) + 0.5 * x, rng.normal(size=n_subjects)[who]
    chance, life = special.expit(line - 1), 100 * np.exp(line) * rng.weibull(1.7, n)
    return pl.DataFrame(
        {
            "who": [f"s{at}" for at in who],
            "arm": np.where(who % 2, "treated", "control"),
            "x": x,
            "years": years,
            "tries": tries,
            "events": rng.poisson(years * np.exp(line)),
            "lumpy": rng.poisson(years * np.exp(line) * rng.gamma(2, 0.5, n)),
            "hits": rng.binomial(tries, chance),
            "streaks": rng.binomial(tries, rng.beta(5 * chance, 5 * (1 - chance))),
            "life": np.minimum(life, 150.0),
            "running": (life > 150).astype(int),
            "cured": rng.binomial(1, special.expit(2 * line - 1 + 1.5 * own)),
            "visits": rng.poisson(years * np.exp(line - 1 + 0.8 * own)),
            "bursts": rng.poisson(years * np.exp(line + 0.7 * own) * rng.gamma(3, 1 / 3, n)),
        }
    )


def plants(seed=0):
    rng, plant, day = (
        np.random.default_rng(seed),
        np.repeat(np.arange(14), 7),
        np.arange(98) % 7 * 4,
    )
    capacity, midpoint = rng.normal([[50], [12]], [[8], [2]], (2, 14))[:, plant]
    height = capacity * special.expit(0.3 * (day - midpoint)) + rng.normal(0, 1.5, 98)
    return pl.DataFrame({"plant": [f"p{at}" for at in plant], "day": day, "height": height})


def asked_of_r(rows, growth):
    with tempfile.TemporaryDirectory() as folder:
        rows.write_csv(Path(folder, "rows.csv"))
        growth.write_csv(Path(folder, "plants.csv"))
        calls = {name: call for name, (_, _, call) in MODELS.items()}
        Path(folder, "calls.json").write_text(json.dumps(calls))
        Path(folder, "answer.R").write_text(_R)
        return json.loads(subprocess.check_output(["Rscript", "answer.R"], cwd=folder))


if __name__ == "__main__":
    found = asked_of_r(outcomes(), plants())
    lines = [f"{json.dumps(name)}: {json.dumps(own)}" for name, own in found.items()]
    ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n")

"""A simulated, unbalanced experiment, and the models of it that R has answered.

`python trial.py` writes trial.json again. That needs Rscript, with lmerTest, emmeans, car
and jsonlite.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

ANSWERS = Path(__file__).with_suffix(".json")
# Each has a formula, R's spelling of it if that differs, and the arguments of `compare`.
MODELS = {
    "two-way": ("y ~ drug * sex + age", None, ("drug", "a", "sex")),
    "all pairs": ("y ~ (drug + sex + age)^2", None, ("drug", None, None)),
    "nested": ("y ~ sex / drug + log(age) - 1", None, None),
    "levels": ("y ~ C(visit) + poly(age, 2)", "y ~ factor(visit) + poly(age, 2)", None),
    "intercepts": ("y ~ drug * sex + visit + (1 | subject)", None, ("drug", None, "sex")),
    "slopes": ("y ~ drug * visit + (visit | subject)", None, ("drug", "a", None)),
    "apart": ("y ~ drug + visit + (visit || subject)", None, ("drug", "d", None)),
    "sites": ("y ~ drug + visit + (1 | site/subject)", None, ("drug", "a", None)),
    "crossed": ("y ~ drug + I(visit^2) + (1 | subject) + (1 | rater)", None, ("drug", "c", None)),
}
_R = """
suppressMessages({library(lmerTest); library(emmeans); library(jsonlite)})
rows <- read.csv("rows.csv", stringsAsFactors = TRUE)
set.seed(0)
answer <- function(case) {
  mixed <- grepl("|", case$formula, fixed = TRUE)
  f <- as.formula(case$formula)
  fit <- if (mixed) lmer(f, rows, control = lmerControl("bobyqa")) else lm(f, rows)
  terms <- coef(summary(fit))
  tests <- if (mixed) anova(fit, type = 2) else head(car::Anova(fit, type = 2), -1)
  found <- list(estimate = terms[, 1], std_error = terms[, 2], f = tests[["F value"]])
  if (mixed) found$f <- with(car::Anova(fit, type = 2), Chisq / Df)
  if (mixed) found <- c(found, list(df = terms[, "df"], error_df = tests$DenDF))
  if (!is.null(case$column)) {
    means <- emmeans(fit, case$column, by = case$by, lmer.df = "satterthwaite")
    first <- match(case$reference, levels(rows[[case$column]]))
    pairs <- if (length(first)) contrast(means, "trt.vs.ctrl", ref = first) else
      contrast(means, "revpairwise")
    shown <- summary(pairs, infer = TRUE, adjust = "mvt")
    found$compare <- shown[c("estimate", "SE", "lower.CL", "upper.CL", "p.value")]
  }
  found
}
cat(toJSON(lapply(read_json("cases.json"), answer), digits = I(7), dataframe = "values"))
"""


def trial():
    rng, who = np.random.default_rng(3), np.repeat(np.arange(36), 5)
    drug = np.repeat(np.arange(4), [13, 10, 8, 5])[who]
    sex, visit, rater = (who % 3 > 0), np.tile(np.arange(5), 36), rng.integers(0, 7, 180)
    age, site = rng.uniform(20, 70, 180), who % 6
    own = rng.normal(0, 2, 36)[who] + rng.normal(0, 0.6, 36)[who] * visit
    shared = rng.normal(0, 2, 6)[site] + rng.normal(0, 1, 7)[rater]
    y = 20 + drug * (1 + sex) + 0.05 * age + 0.8 * visit + own + shared + rng.normal(size=180)
    labels = {
        "drug": np.array(list("abcd"))[drug],
        "sex": np.where(sex, "m", "f"),
        "subject": [f"s{own}" for own in who],
        "site": [f"site{own}" for own in site],
        "rater": [f"r{own}" for own in rater],
    }
    rows = pl.DataFrame({"y": y, "age": age, "visit": visit} | labels)
    return rows.filter(rng.random(180) < 0.8)


if __name__ == "__main__":
    cases = {
        name: {"formula": spelling or formula}
        | dict(zip(("column", "reference", "by"), asked or (), strict=False))
        for name, (formula, spelling, asked) in MODELS.items()
    }
    with tempfile.TemporaryDirectory() as folder:
        trial().write_csv(Path(folder, "rows.csv"))
        Path(folder, "cases.json").write_text(json.dumps(cases))
        Path(folder, "answer.R").write_text(_R)
        printed = subprocess.check_output(["Rscript", "answer.R"], cwd=folder)
    lines = [f"{json.dumps(name)}: {json.dumps(own)}" for name, own in json.loads(printed).items()]
    ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n")

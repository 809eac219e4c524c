"""Other libraries' probabilistic regressors, set up as their docs advise.

Each function of PEERS fits and returns a function from rows to (mean, std).
"""

from __future__ import annotations

import os
from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.impute import SimpleImputer
from sklearn.linear_model import BayesianRidge, Ridge
from sklearn.model_selection import GridSearchCV, KFold, train_test_split
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, StandardScaler, TargetEncoder

Predict = Callable[[pd.DataFrame], tuple[np.ndarray, np.ndarray]]


def _dates_as_numbers(X: pd.DataFrame) -> pd.DataFrame:
    dates = X.select_dtypes("datetime")
    days = {c: (X[c] - pd.Timestamp(0)).dt.days for c in dates}
    return X.assign(**days, **{f"{c} day": X[c].dt.dayofyear for c in dates})


def _numeric(X: pd.DataFrame) -> Callable[[pd.DataFrame], np.ndarray]:
    X = _dates_as_numbers(X)
    numbers = list(X.select_dtypes("number"))
    encoding = ColumnTransformer(
        [("numbers", make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), numbers)],
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False, min_frequency=3),
    ).fit(X)
    return lambda rows: encoding.transform(_dates_as_numbers(rows))


def ngboost(X: pd.DataFrame, y: np.ndarray) -> Predict:
    from ngboost import NGBRegressor

    encode = _numeric(X)
    X_fit, X_stop, y_fit, y_stop = train_test_split(encode(X), y, test_size=0.2, random_state=0)
    model = NGBRegressor(
        n_estimators=2000,
        learning_rate=0.04 if len(y) >= 5000 else 0.01,
        minibatch_frac=0.2 if len(y) >= 20000 else 1.0,
        verbose=False,
        random_state=0,
    ).fit(X_fit, y_fit, X_val=X_stop, Y_val=y_stop, early_stopping_rounds=50)

    def predict(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        params = model.pred_dist(encode(rows), max_iter=model.best_val_loss_itr + 1).params
        return params["loc"], params["scale"]

    return predict


def catboost(X: pd.DataFrame, y: np.ndarray) -> Predict:
    from catboost import CatBoostRegressor

    text = list(X.select_dtypes("object"))

    def encode(rows: pd.DataFrame) -> pd.DataFrame:
        return _dates_as_numbers(rows).fillna(dict.fromkeys(text, "missing"))

    table = encode(X)
    models = [
        CatBoostRegressor(
            loss_function="RMSEWithUncertainty",
            iterations=2000,
            learning_rate=0.05,
            early_stopping_rounds=50,
            cat_features=text,
            verbose=False,
            allow_writing_files=False,
        ).fit(table.iloc[fit], y[fit], eval_set=(table.iloc[stop], y[stop]))
        for fit, stop in KFold(5, shuffle=True, random_state=0).split(table)
    ]

    def predict(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        means, variances = np.stack([model.predict(encode(rows)) for model in models]).T
        return means.mean(1), np.sqrt(variances.mean(1) + means.var(1))

    return predict


def forest(X: pd.DataFrame, y: np.ndarray) -> Callable[[pd.DataFrame, np.ndarray], np.ndarray]:
    """A quantile regression forest. It returns a function from rows and levels to quantiles."""
    text = list(X.select_dtypes("object"))
    folds = KFold(5, shuffle=True, random_state=0)  # left alone, they differ from run to run
    by_mean = TargetEncoder(target_type="continuous", cv=folds)
    encoding = ColumnTransformer([("text", by_mean, text)], remainder="passthrough")
    trees = ExtraTreesRegressor(
        200, min_samples_leaf=5, max_features=0.7, n_jobs=-1, random_state=0
    )
    design = encoding.fit_transform(X, y)
    order = np.argsort(y)
    leaves = trees.fit(design, y).apply(design)[order]

    def predict(rows: pd.DataFrame, levels: np.ndarray) -> np.ndarray:
        quantiles = []
        for own in trees.apply(encoding.transform(rows)):
            together = leaves == own
            weights = (together / together.sum(0)).mean(1)
            quantiles.append(y[order][np.searchsorted(weights.cumsum(), levels)])
        return np.array(quantiles).T

    return predict


def lightgbm(
    X: pd.DataFrame, y: np.ndarray, monotone: dict[str, int] | None = None
) -> Callable[[pd.DataFrame, np.ndarray], np.ndarray]:
    """Five folds of a model of the mean and of the absolute error, each stopped early, with the
    shape of the held-out errors. It returns a function from rows and levels to quantiles."""
    from lightgbm import LGBMRegressor, early_stopping

    kinds = {name: pd.CategoricalDtype(X[name].dropna().unique()) for name in X.select_dtypes("O")}
    table, folds = X.astype(kinds), list(KFold(5, shuffle=True, random_state=0).split(X))

    def five(values: np.ndarray, **options: object) -> tuple[list, np.ndarray]:
        models, held_out = [], np.zeros(len(y))
        for fit, stop in folds:
            model = LGBMRegressor(n_estimators=3000, learning_rate=0.05, verbose=-1, **options)
            model.set_params(n_jobs=int(os.environ.get("OMP_NUM_THREADS", os.cpu_count())))
            judged = {"eval_set": [(table.iloc[stop], values[stop])]}
            model.fit(table.iloc[fit], values[fit], **judged, callbacks=[early_stopping(50, 0, 0)])
            models.append(model)
            held_out[stop] = model.predict(table.iloc[stop])
        return models, held_out

    signs = [(monotone or {}).get(name, 0) for name in X]
    means, fitted = five(y, num_leaves=63, monotone_constraints=signs)
    spreads, sizes = five(np.abs(y - fitted))
    least = 0.05 * np.abs(y - fitted).mean()
    shape = (y - fitted) / np.maximum(sizes, least)

    def predict(rows: pd.DataFrame, levels: np.ndarray) -> np.ndarray:
        rows = rows.astype(kinds)
        mean, size = (np.mean([own.predict(rows) for own in both], 0) for both in (means, spreads))
        return mean + np.quantile(shape, levels)[:, None] * np.maximum(size, least)

    return predict


def tfidf_ridge(X: pd.DataFrame, y: np.ndarray) -> Predict:
    """On the words and the letter groups of the first column."""
    both = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
    )
    search = GridSearchCV(
        Ridge(), {"alpha": np.logspace(-1, 2, 7)}, scoring="neg_mean_squared_error"
    )
    model = make_pipeline(both, search).fit(X.iloc[:, 0].fillna(""), y)
    return lambda rows: (model.predict(rows.iloc[:, 0].fillna("")), np.sqrt(-search.best_score_))


def sklearn_gp(X: pd.DataFrame, y: np.ndarray) -> Predict:
    """Matérn 5/2 with a length scale per input, on at most 1,000 of the rows."""
    encode = _numeric(X)
    rows = np.random.default_rng(0).permutation(len(y))[:1000]
    design = encode(X)[rows]
    matern = kernels.Matern(np.ones(design.shape[1]), nu=2.5)
    kernel = kernels.ConstantKernel() * matern + kernels.WhiteKernel(0.1)
    model = GaussianProcessRegressor(kernel, normalize_y=True).fit(design, y[rows])
    return lambda rows: model.predict(encode(rows), return_std=True)


def bayesian_ridge(X: pd.DataFrame, y: np.ndarray) -> Predict:
    encode = _numeric(X)
    model = BayesianRidge().fit(encode(X), y)
    return lambda rows: model.predict(encode(rows), return_std=True)


PEERS = {peer.__name__: peer for peer in (ngboost, catboost, sklearn_gp, bayesian_ridge)}

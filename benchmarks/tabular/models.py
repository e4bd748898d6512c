"""The models that are compared. Each fits a raw table and returns its function for predicting.

A peer gets the preparation that it needs inside its `fit`, since ours does its own there too.
"""

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, StratifiedKFold

from numbann import TabularClassifier, TabularRegressor

THREADS = 2
MOST_BOOSTED_LEVELS = 255  # scikit-learn's limit


def text_columns(X):
    return [name for name in X if not pd.api.types.is_numeric_dtype(X[name])]


def without_missing_text(X):
    """CatBoost refuses it. This is not timed."""
    return X.fillna(dict.fromkeys(text_columns(X), ""))


def predictor(model, classify, prepare=lambda X: X):
    method = model.predict_proba if classify else model.predict
    return lambda X: method(prepare(X))


def as_categories(X, most=None):
    """A function that gives any frame's text columns the training frame's commonest levels."""
    levels = {name: X[name].value_counts().index[:most] for name in text_columns(X)}

    def prepare(X):
        codes = {name: known.get_indexer(X[name]) for name, known in levels.items()}
        coded = {k: pd.Categorical.from_codes(codes[k], range(len(levels[k]))) for k in levels}
        return X.assign(**coded)

    return prepare


def ours(X, y, classify, seed):
    kind = TabularClassifier if classify else TabularRegressor
    model = kind(random_state=seed, n_jobs=THREADS, progress=False).fit(X, y)
    return model.predict_proba if classify else model.predict


def catboost(X, y, classify):
    from catboost import CatBoostClassifier, CatBoostRegressor

    text = text_columns(X)
    kind = CatBoostClassifier if classify else CatBoostRegressor
    model = kind(cat_features=text, thread_count=THREADS, verbose=0, allow_writing_files=False)
    return predictor(model.fit(X, y), classify)


def lightgbm_model(classify, **settings):
    from lightgbm import LGBMClassifier, LGBMRegressor

    return (LGBMClassifier if classify else LGBMRegressor)(n_jobs=THREADS, verbose=-1, **settings)


def lightgbm(X, y, classify):
    prepare = as_categories(X)
    return predictor(lightgbm_model(classify).fit(prepare(X), y), classify, prepare)


def lightgbm_folds(X, y, classify):
    """The mean of five models, each stopped early on the fold that it leaves out."""
    from lightgbm import early_stopping

    prepare, members = as_categories(X), []
    X = prepare(X)
    folds = (StratifiedKFold if classify else KFold)(5, shuffle=True, random_state=0)
    for train, held in folds.split(X, y):
        model = lightgbm_model(classify, learning_rate=0.05, n_estimators=2000)
        stop = early_stopping(50, verbose=False)
        model.fit(X.iloc[train], y[train], eval_set=[(X.iloc[held], y[held])], callbacks=[stop])
        members.append(predictor(model, classify, prepare))
    return lambda X: np.mean([predict(X) for predict in members], axis=0)


def scikit_learn(X, y, classify):
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    prepare = as_categories(X, MOST_BOOSTED_LEVELS)
    kind = HistGradientBoostingClassifier if classify else HistGradientBoostingRegressor
    return predictor(kind(random_state=0).fit(prepare(X), y), classify, prepare)


MODELS = {
    "numbann": ours,
    "CatBoost": catboost,
    "LightGBM": lightgbm,
    "LightGBM, 5 folds": lightgbm_folds,
    "scikit-learn": scikit_learn,
}

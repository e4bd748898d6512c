"""Compares the tabular models with boosted trees, and prints Markdown.

python -m benchmarks.tabular [held-out | tuning | NAME ...]
"""

import sys
import warnings
from statistics import geometric_mean, mean, median
from time import perf_counter, sleep
from timeit import repeat
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.tabular import models, tables

GROUPS = {"held-out": tables.HELD_OUT, "tuning": tables.TUNING}
PAUSE_SECONDS = 0.2  # for the last library's threads to stop spinning
OURS, REFERENCE = "numbann", "CatBoost"
SEEDS = 0, 1  # of our model, whose results are averaged; the trees vary little


class Result(NamedTuple):
    error: float
    fit_seconds: float
    row_seconds: float
    coverage: float | None  # of the 90% intervals


def measure_once(name, data, **settings):
    X, X_test = data.X, data.X_test
    if name == REFERENCE:
        X, X_test = map(models.without_missing_text, (X, X_test))
    sleep(PAUSE_SECONDS)
    start = perf_counter()
    predict = models.MODELS[name](X, data.y, data.classify, **settings)
    seconds, row, coverage = perf_counter() - start, X_test.iloc[[0]], None
    if name == OURS and not data.classify:
        coverage = tables.coverage(predict.__self__, X_test, data.y_test)
    row_seconds = median(repeat(lambda: predict(row), number=1, repeat=21))
    return Result(tables.error(data, predict(X_test)), seconds, row_seconds, coverage)


def measure(name, data):
    if name != OURS:
        return measure_once(name, data)
    results = [measure_once(name, data, seed=seed) for seed in SEEDS]
    return Result(*(None if None in each else mean(each) for each in zip(*results, strict=True)))


def warm_up():
    """Imports and compiles, which are not timed."""
    for table in ("pima", "chile", "hitters"):
        for name in models.MODELS:
            measure(name, tables.split(table))


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_header(*titles):
    print_row(*titles)
    print_row("---", *["---:"] * (len(titles) - 1))


def print_tables(names):
    """Returns each table's results by model."""
    others = [name for name in models.MODELS if name != REFERENCE]
    print_header("Table", "Rows × columns", "CatBoost's error", *others, "Fit", "Row", "Coverage")
    results = []
    for table in names:
        data = tables.split(table)
        by_model = {name: measure(name, data) for name in models.MODELS}
        ours, reference = by_model[OURS], by_model[REFERENCE]
        print_row(
            table,
            "{:,} × {}".format(*data.X.shape),
            f"{reference.error:.4g}",
            *(f"{by_model[name].error / reference.error:.3f}" for name in others),
            f"{reference.fit_seconds / ours.fit_seconds:.1f}×",
            f"{reference.row_seconds / ours.row_seconds:.1f}×",
            "" if ours.coverage is None else f"{ours.coverage:.1%}",
        )
        results.append(by_model)
    return results


def print_summary(results):
    titles = "Error", "Median error", "Worst error", "Speed of fit", "Speed on one row"
    print_header("Against CatBoost", *titles)
    for name in models.MODELS:
        ratios = [np.divide(each[name][:3], each[REFERENCE][:3]) for each in results]
        errors, fits, rows = zip(*ratios, strict=True)
        speeds = (f"{1 / geometric_mean(times):.1f}×" for times in (fits, rows))
        summaries = (f"{summary(errors):.3f}" for summary in (geometric_mean, median, max))
        print_row(name, *summaries, *speeds)


def main(words):
    names = [name for word in words or ["held-out"] for name in GROUPS.get(word, [word])]
    if unknown := set(names) - set(tables.TABLES):
        sys.exit(f"Unknown tables: {', '.join(unknown)}. Choose from {', '.join(tables.TABLES)}.")
    warnings.simplefilter("ignore")
    with threadpool_limits(models.THREADS):
        warm_up()
        results = print_tables(names)
    print()
    print_summary(results)


if __name__ == "__main__":
    main(sys.argv[1:])

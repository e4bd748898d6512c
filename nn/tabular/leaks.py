"""Warns of rows that seem new to a net but are not. They make a fit too sure of itself."""

from typing import Any

import numpy as np
import pandas as pd

from numbann.kernels.model import Array
from numbann.tabular import rows
from numbann.tabular.messages import warn, warn_of_column
from numbann.tabular.recipe import Validation
from numbann.tabular.targets import Task

NOTABLE_SHARE = 0.1  # of the rows; fewer change a score too little for a warning
FEWEST_SHARED = 10  # rows of X_val in X; fewer may be chance
# That a row would equal any other if the columns were independent. They never quite are.
NO_COINCIDENCE = 1e-4


def numbers_the_rows(values: Array) -> bool:
    """Whether a column has a different whole number in every row."""
    return bool(np.all(values == values.round())) and len(pd.unique(values)) == len(values)


def chance_of_equality(values: Array) -> float:
    """That two different rows have the same value in this column."""
    _, counts = rows.codes_and_counts(values)
    return float(np.sum(counts * (counts - 1.0)) / (len(values) * (len(values) - 1)))


def warn_of_numbered_copies(table: Any, given: rows.Given, is_category: Array) -> None:
    """Copies that each have their own row number are not merged, and end up in several folds."""
    is_numbering = ~is_category & np.array(list(map(numbers_the_rows, given.values)))
    if given.group is not None or not is_numbering.any():
        return
    values = given.values[~is_numbering]
    _, first = np.unique(rows.fingerprints(values, given.target), return_index=True)
    copies = len(given.target) - len(first)
    if copies <= NOTABLE_SHARE * len(given.target) or len(first) <= rows.FEW_VALUES:
        return
    # Rows that are equal by chance would sometimes differ in the target alone.
    decides_target = len(pd.unique(rows.fingerprints(values))) == len(first)
    chance = len(first) * np.prod(list(map(chance_of_equality, values[:, first])))
    if decides_target and chance < NO_COINCIDENCE:
        warning = (
            f"is all that tells {copies:,} rows from others. If they are copies, drop the column: "
            "otherwise oof_score_ is too high, and the probabilities or intervals are too sure."
        )
        warn_of_column(table, int(is_numbering.argmax()), warning)


def warn_of_trained_rows(values: Array, task: Task, place: Array, validation: Validation) -> None:
    """If more of the validation rows occur in training than chance explains.

    `place` has the training row of each row that was given.
    """
    training = rows.fingerprints(values, task.y[:, 0])[place]
    index, counts = rows.codes_and_counts(training)
    by_chance = np.mean(counts[index] > 1)  # that a training row is among the others
    is_trained = np.isin(rows.fingerprints(validation.values, validation.task.y[:, 0]), training)
    if is_trained.sum() >= FEWEST_SHARED and is_trained.mean() > 2 * by_chance + NOTABLE_SHARE:
        warn(
            f"{is_trained.sum():,} of the {len(is_trained):,} rows of X_val are also in X, with "
            "the same target. Leave them out of X, or the nets will overfit and be too sure."
        )

"""The coverage of the 90% intervals on a later period, without and with validation rows.

python -m benchmarks.tabular.periods
"""

import numpy as np

from benchmarks.tabular import tables
from benchmarks.tabular.__main__ import SEEDS, print_header, print_row
from numbann import TabularRegressor

TIME_COLUMNS = {"hotel": "arrival_date_num", "texas": "date", "births": "date"}


def coverages(name, seed):
    """On the last fifth of the rows. The fifth before it is for training, or for validation."""
    X, y = tables.read(tables.TABLES[name])
    order = np.argsort(X[TIME_COLUMNS[name]].to_numpy(), kind="stable")
    X, y = X.iloc[order], y.to_numpy(float)[order]
    early, late = len(y) * 3 // 5, len(y) * 4 // 5
    model = TabularRegressor(random_state=seed, progress=False)
    without = tables.coverage(model.fit(X[:late], y[:late]), X[late:], y[late:])
    model.fit(X[:early], y[:early], X_val=X[early:late], y_val=y[early:late])
    return without, tables.coverage(model, X[late:], y[late:])


if __name__ == "__main__":
    print_header("Table", "Without `X_val`", "With `X_val`")
    for name in TIME_COLUMNS:
        means = np.mean([coverages(name, seed) for seed in SEEDS], axis=0)
        print_row(name, *(f"{each:.1%}" for each in means))

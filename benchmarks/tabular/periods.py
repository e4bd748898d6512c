"""The coverage of the 90% intervals on a later period, without and with validation rows.

python -m benchmarks.tabular.periods
"""

import numpy as np

from benchmarks.tabular import tables
from benchmarks.tabular.__main__ import SEEDS, print_header, print_row
from numbann import TabularRegressor

TIME_COLUMNS = {"hotel": "arrival_date_num", "texas": "date", "births": "date"}


def coverages(name, seed, training_share):
    """Training takes the earliest rows. The rest are halved into validation and test rows."""
    X, y = tables.read(tables.TABLES[name])
    by_time = np.argsort(X[TIME_COLUMNS[name]].to_numpy(), kind="stable")
    training, later = np.split(by_time, [round(training_share * len(y))])
    halves = np.array_split(later, 2)
    mixed_halves = np.array_split(np.random.default_rng(0).permutation(later), 2)

    def rows(chosen):
        return X.iloc[chosen], y.to_numpy(float)[chosen]

    model = TabularRegressor(random_state=seed, progress=False)
    found = [tables.coverage(model.fit(*rows(training)), *rows(halves[1]))]
    for validation, test in (halves, mixed_halves):
        X_val, y_val = rows(validation)
        model.fit(*rows(training), X_val=X_val, y_val=y_val)
        found.append(tables.coverage(model, *rows(test)))
    return found


if __name__ == "__main__":
    titles = "No `X_val`", "`X_val` before the test period", "`X_val` from the test period"
    print_header("Table", "Training rows", *titles)
    for name in TIME_COLUMNS:
        for share in (0.6, 0.9):
            means = np.mean([coverages(name, seed, share) for seed in SEEDS], axis=0)
            print_row(name, f"first {share:.0%}", *(f"{each:.1%}" for each in means))

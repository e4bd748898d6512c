import pytest

from numbann import TabularClassifier, TabularRegressor
from tests.nn.tabular.tables import mixed


@pytest.fixture(scope="session")
def regressor():
    return TabularRegressor(random_state=0).fit(*mixed())


@pytest.fixture(scope="session")
def classifier():
    X, y = mixed()
    return TabularClassifier(random_state=0).fit(X, y > 1.5)

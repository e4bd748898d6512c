import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.backend_bases import MouseEvent
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from numbann import MLPClassifier, MLPGridSearchCV, Network, TabularRegressor, plot
from numbann.data import load_blobs, load_setosa


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture
def setosa():
    X, _, y, _ = load_setosa()
    net = Network([2, 1], output="sigmoid", dtype="float64")
    net.params = [-2, -1.5, 5]
    return net, pd.DataFrame(X, columns=["width", "length"]), y


def shown_at(ax, point):
    """The image's value under a mouse at these data coordinates."""
    mouse = MouseEvent("motion_notify_event", ax.figure.canvas, *ax.transData.transform(point))
    return ax.images[-1].get_cursor_data(mouse)


def drawn(line):
    points = line.get_xydata()
    return points[np.isfinite(points).all(axis=1)]


def test_the_map_shows_forward_with_the_first_feature_across(setosa, ax):
    net, X, y = setosa
    assert plot.probability_map(net, X, y, xlim=(0, 3), ylim=(0, 8), ax=ax) is ax
    for point in [(1.5, 4.2), (0.2, 2.8), (2.8, 0.2), (0.3, 1.0), (0.2, 7.5)]:
        assert shown_at(ax, point) == pytest.approx(net.forward(point)[0], abs=0.02)
    assert (ax.get_xlim(), ax.get_ylim()) == ((0, 3), (0, 8))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("width", "length")
    for label, dots in enumerate(ax.collections):
        np.testing.assert_array_equal(dots.get_offsets(), X[y == label])
    np.testing.assert_allclose(net.forward(drawn(ax.lines[0])), 0.5, atol=1e-3)


@pytest.mark.parametrize("estimator", [False, True])
def test_columns_are_matched_by_name(setosa, ax, estimator):
    model, X, y = setosa
    model.feature_names = X.columns
    model = LogisticRegression().fit(X, y) if estimator else model
    mixed, other = X.assign(note="text")[["note", "length", "width"]], Figure().subplots()
    for frame, axes in (X, ax), (mixed, other):
        plot.probability_map(model, frame, y, ax=axes)
        plot.decision_boundary(model, frame, ax=axes)
    assert (other.get_xlabel(), other.get_ylabel()) == ("width", "length")
    np.testing.assert_array_equal(other.images[0].get_array(), ax.images[0].get_array())
    np.testing.assert_array_equal(other.collections[0].get_offsets(), X[y == 0])
    np.testing.assert_array_equal(drawn(other.lines[-1]), drawn(ax.lines[-1]))


def test_sliders_are_named_in_the_order_of_the_network(setosa):
    net, X, y = setosa
    net.feature_names = X.columns
    controls = plot.sliders(net, X[["length", "width"]], y).children[0].children
    assert [each.description for each in controls] == ["width weight", "length weight", "bias"]


def test_a_boundary_of_three_classes_lies_where_two_tie_for_the_lead(ax):
    net = Network([2, 3], bias=False)
    net.weights = [[[1, -1, 0], [-0.5, -0.5, 1]]]
    X = [[-1, -1], [1, 1]]
    assert plot.decision_boundary(net, X, ax=ax, label="three") is ax
    (line,) = ax.lines
    probabilities = net.forward(drawn(line))
    ranked = np.sort(probabilities)
    np.testing.assert_allclose(ranked[:, 2], ranked[:, 1], atol=0.01)
    assert set(probabilities.argmin(axis=1)) == {0, 1, 2}  # all three arms are there
    assert line.get_label() == "three"
    assert plot.probability_map(net, X, [0, 2], ax=ax).images[-1].get_array().shape[-1] == 3


def test_a_model_that_predicts_one_class_has_no_boundary(ax):
    net = Network([2, 2])
    net.params[:] = 0
    plot.probability_map(net, [[1, 1]], [0], ax=ax)
    assert len(drawn(ax.lines[0])) == 0
    assert shown_at(ax, (1, 1)) == 0.5


@pytest.mark.filterwarnings("error")
def test_a_classifier_with_named_features_and_labels(setosa, ax):
    _, X, y = setosa
    names = np.array(["other", "setosa"])[y]
    plot.probability_map(LogisticRegression().fit(X, names), X, names, ax=ax)
    assert [text.get_text() for text in ax.get_legend().texts] == ["class other", "class setosa"]
    assert shown_at(ax, (0.2, 1.4)) > 0.9


def test_what_cannot_be_drawn_is_refused(setosa, ax):
    net, X, y = setosa
    for arguments, message in [
        ((Network([3, 2]), X, y), "two features"),
        ((Network([2, 1], output="identity"), X, y), "softmax output or one sigmoid"),
        ((LogisticRegression(), X, y), "fitted classifier"),
        ((net, np.ones((120, 3)), y), r"X must have shape \(rows, 2\)"),
        ((net, X * np.nan, y), "X contains NaN"),
        ((net, X, y[1:]), "y must have"),
        ((net, X, y + 1), "y must have"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            plot.probability_map(*arguments, ax=ax)
    assert not ax.has_data()


@pytest.mark.parametrize("validated", [False, True])
def test_loss_curve(ax, validated):
    X, y = load_blobs()
    history = Network([2, 2]).fit(X, y, epochs=3, validation=(X, y) if validated else None)
    assert plot.loss_curve(history, ax=ax) is ax
    for line, curve in zip(ax.lines, history[: 1 + validated], strict=True):
        np.testing.assert_array_equal(line.get_data(), [[1, 2, 3], curve])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("early_stopping", [False, True])
def test_loss_curve_of_an_estimator(early_stopping):
    X, y = load_blobs()
    mlp = MLPClassifier(4, max_iter=3, early_stopping=early_stopping, random_state=0)
    pipeline = make_pipeline(mlp.fit(X, y))
    search = MLPGridSearchCV(pipeline, {"mlpclassifier__alpha": [mlp.alpha]}, cv=2).fit(X, y)
    curves = [mlp.loss_curve_, mlp.validation_loss_curve_][: 1 + early_stopping]
    for model in mlp, pipeline, search:
        ax = plot.loss_curve(model, ax=Figure().subplots())
        assert [list(line.get_ydata()) for line in ax.lines] == curves
        assert list(ax.lines[-1].get_xdata()) == [1, 2, 3]


@pytest.mark.parametrize("kind", [list, tuple, np.array, pd.Series])
def test_loss_curve_of_plain_losses(ax, kind):
    (line,) = plot.loss_curve(kind([30.0, 2.0]), ax=ax).lines
    np.testing.assert_array_equal(line.get_data(), [[1, 2], [30, 2]])
    assert ax.get_yscale() == "log"


@pytest.mark.parametrize("of_fitness", [False, True])
def test_loss_curve_of_an_evolution(ax, of_fitness):
    X, y = load_blobs()
    work = {"fitness": lambda members: members[:, 0]} if of_fitness else {"X": X, "y": y}
    result = Network([2, 2], random_state=0).evolve(**work, generations=3)
    (line,) = plot.loss_curve(result, ax=ax).lines
    np.testing.assert_array_equal(line.get_data(), [[1, 2, 3], result.history])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("generation", "objective")


def test_loss_curve_says_what_it_cannot_draw(ax):
    (X, y), net = load_blobs(), Network([2, 2])
    for model in MLPClassifier(), MLPClassifier(2, solver="lbfgs", random_state=0).fit(X, y):
        with pytest.raises(ValueError, match=r"MLPClassifier has no loss_curve_.*sgd or adam"):
            plot.loss_curve(model, ax=ax)
    refused = [(net, "what its fit or evolve returned"), (net.search(X, y), "plot.improvements")]
    refused += [(each, "one loss for each epoch") for each in (None, 0.5, X, ["high"], {"a": 1})]
    for history, advice in refused:
        with pytest.raises(TypeError, match=advice):
            plot.loss_curve(history, ax=ax)
    assert not ax.has_data()


@pytest.fixture(scope="module")
def tabular():
    draw = np.random.default_rng(0)
    X = pd.DataFrame(draw.normal(size=(300, 3)), columns=["idle", "cost in $_$", "size"])
    y = 3 * X["cost in $_$"] + X["size"] + 0.1 * draw.normal(size=300)
    return TabularRegressor(effort=0.3, random_state=0).fit(X, y), X, y


def test_importances_put_the_largest_on_top(tabular, ax):
    model = tabular[0]
    plot.importances(model, top=2, ax=ax).figure.draw_without_rendering()
    assert [label.get_text() for label in ax.get_yticklabels()] == ["size", "cost in $_$"]
    assert [bar.get_width() for bar in ax.patches] == list(model.feature_importances_[[2, 1]])


def test_predictions_show_their_intervals(tabular, ax):
    model, X, y = tabular
    lines, points = plot.predictions(model, X, y, coverage=0.8, ax=ax).collections
    np.testing.assert_allclose(points.get_offsets(), np.column_stack([y, model.predict(X)]))
    bounds = np.array(lines.get_segments())[..., 1]
    np.testing.assert_allclose(bounds, model.predict_interval(X, 0.8))


def test_improvements_go_on_the_current_axes():
    plt.switch_backend("agg")
    result = Network([2, 2], random_state=0).search(*load_blobs())
    ax = plot.improvements(result)
    assert ax is plt.gca()
    plt.close(ax.figure)
    found = result.improvements
    np.testing.assert_array_equal(ax.lines[0].get_data(), [found.index + 1, found.loss])


def test_a_slider_sets_its_parameter_and_redraws(setosa):
    net, X, y = setosa
    figures = plt.get_fignums()
    controls, picture = plot.sliders(net, X, y, ranges=[(-2, 2), (-2, 3), (-4, 4)]).children
    assert [(s.description, s.min, s.value, s.max) for s in controls.children] == [
        ("width weight", -2, -2, 2),
        ("length weight", -2, -1.5, 3),
        ("bias", -4, 5, 5),
    ]
    before = bytes(picture.value)
    controls.children[1].value = 0.5
    assert net.params.tolist() == [-2, 0.5, 5]
    assert bytes(picture.value) != before
    assert before.startswith(b"\x89PNG")
    assert plt.get_fignums() == figures


@pytest.mark.parametrize("bias", [True, False])
def test_sliders_of_a_deeper_net_are_named_after_their_place(bias):
    net = Network([2, 3, 2], bias=bias)
    controls = {s.description: s for s in plot.sliders(net, *load_blobs()).children[0].children}
    assert len(controls) == len(net.params)
    controls["W1[2, 0]"].value = 4
    assert net.weights[1][2, 0] == 4


def test_sliders_refuse_a_large_net_and_wrong_ranges():
    with pytest.raises(ValueError, match="limit for sliders"):
        plot.sliders(Network([2, 100, 2]), *load_blobs())
    for ranges in [(1, -1), [(0, 1)] * 2]:
        with pytest.raises(ValueError, match="ranges must"):
            plot.sliders(Network([2, 2]), *load_blobs(), ranges=ranges)

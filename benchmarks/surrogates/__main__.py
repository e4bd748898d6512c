"""Draws docs/surrogates.png: each method's test error against time."""

from importlib.util import find_spec

from matplotlib.figure import Figure

from benchmarks.report import DOCS
from benchmarks.surrogates import methods
from benchmarks.surrogates.problems import TUNING, sample
from numbann import Adam, Cosine

SECONDS = 3.0  # for each method on each function
ADAM_EPOCHS = [30, 100, 300, 1000, 3000, 10_000]
LABELS = {
    "NumPy": "The textbook method in NumPy",
    "JAX": "The textbook method in JAX",
    "PyTorch": "torch-levenberg-marquardt",
    "SciPy": "SciPy's least_squares",
}


def adam(problem, curve):
    """In float32. The schedule depends on the epochs, so each point is a run of its own."""
    problem.network("float32").fit(problem.X, problem.y, epochs=1)  # loads the kernels
    for epochs in ADAM_EPOCHS:
        net = problem.network("float32")
        curve.start()
        net.fit(problem.X, problem.y, optimizer=Adam(Cosine(0.02)), epochs=epochs, progress=False)
        curve.report(net.params)


def main():
    shown = {"numbann's LevenbergMarquardt": methods.ours, "numbann's Adam": adam}
    shown["L-BFGS on numbann's gradient"] = methods.lbfgs
    for library, (package, method) in methods.PEERS.items():
        if find_spec(package):
            shown[LABELS[library]] = method
    figure = Figure((9, 7), layout="constrained")
    panels = figure.subplots(2, 2, sharex=True, sharey=True)
    for axes, (function, sizes) in zip(panels.flat, TUNING.items(), strict=True):
        for label, method in shown.items():
            curve = methods.Curve(sample(function), seconds=SECONDS).follow(method)
            width = 2.5 if method is methods.ours else 1
            axes.loglog(curve.seconds, curve.errors, label=label, linewidth=width)
        title = f"{function.__name__}, {'-'.join(map(str, sizes))}"
        axes.set(title=title, xlim=(0.01, SECONDS), ylim=(1e-7, 1))
        axes.grid(linewidth=0.3)
    for axes in panels[-1]:
        axes.set_xlabel("seconds")
    figure.supylabel("test RMSE over the target's deviation", fontsize=10)
    figure.legend(handles=axes.lines, loc="outside upper center", ncols=3, fontsize=9)
    figure.savefig(DOCS / "surrogates.png", dpi=100)


if __name__ == "__main__":
    main()

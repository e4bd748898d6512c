"""Turns pytest-benchmark's JSON into the tables and the chart of docs/benchmarks.md."""

import argparse
import json
import re
from collections import defaultdict
from importlib.metadata import distributions
from itertools import compress
from pathlib import Path
from statistics import median

from matplotlib.figure import Figure

from numbann.cli import bench

DOCS = Path(__file__).parent.parent / "docs"
PEERS = ["NumPy", "scikit-learn", "PyTorch", "JAX", "ONNX Runtime"]
LOOPS = ["Numba loop", "Python loop"]  # written by hand: no library
WORST_SHOWN = 3  # for each seed
SPREAD = ["Cases", "Median lead", "Least", "Most", "Under 2×"]
# The tables' order and headings. Any other file comes last, under its own name.
SUITES = {
    "test_network": "Network calls",
    "test_search": "Random search",
    "test_estimators": "Estimators",
    "test_derivatives": "Derivatives and loss functions",
    "test_surrogates": "Levenberg-Marquardt",
    "test_simulators": "Simulators",
    "test_learning": "Learning inside a loop, on one thread",
    "test_control": "Control",
    "test_experiments": "Teaching experiments",
    "test_scaling": "Ten times the work",
    "test_contention": "A busy machine",
    "test_startup": "Start-up",
    "test_sweep": "Random shapes",
}
PACKAGES = ["numba", "numpy", "scikit-learn", "torch", "jax", "onnxruntime"]


def duration(seconds):
    return bench.duration(seconds).replace("us", "µs")


def times(ratio):
    return f"{ratio:,.0f}×" if ratio >= 20 else f"{ratio:.1f}×" if ratio >= 2 else f"{ratio:.2f}×"


class Row:
    """The median time of each library on one piece of work."""

    def __init__(self, work, results, blas_rate):
        self.seconds = {
            each["extra_info"]["library"]: each["extra_info"].get(
                "seconds", each["stats"]["median"]
            )
            for each in results
        }
        own = next(each for each in results if each["extra_info"]["library"] == "numbann")
        self.info, self.suite = own["extra_info"], Path(own["fullname"].split("::")[0]).stem
        ours, algebra = self.seconds["numbann"], self.info.get("algebra")
        self.work = work + (f" ({', '.join(algebra)})" if algebra else "")
        self.peer, self.loop = self.fastest(PEERS), self.fastest(LOOPS)
        self.ratio = self.peer and self.seconds[self.peer] / ours
        counted = self.info.get("flops") and not algebra
        self.share = self.info["flops"] / ours / blas_rate[self.info["dtype"]] if counted else None

    def fastest(self, names):
        return min(self.seconds.keys() & names, key=self.seconds.get, default=None)

    def against(self, name):
        seconds = self.seconds[name]
        return f"{times(seconds / self.seconds['numbann'])} {name} ({duration(seconds)})"

    def share_cell(self):
        return f"{self.share:.0%}" if self.share else ""

    def cells(self, libraries):
        baselines = [name for name in self.seconds if name not in ("numbann", *PEERS, *LOOPS)]
        notes = "".join(f": {self.against(name)}" for name in baselines)
        return [
            self.work + self.info.get("note", "") + notes,
            *(duration(self.seconds[name]) if name in self.seconds else "" for name in libraries),
            f"**{times(self.ratio)}**" if self.ratio else "",
            self.against(self.loop) if self.loop else "",
            self.share_cell(),
        ]


def read(paths):
    """The first file's machine, and the rows of all. Work that is run again replaces its row."""
    machines, rows = [], {}
    for path in paths:
        run, groups = json.loads(path.read_text()), defaultdict(list)
        machines.append(run["machine_info"])
        for result in run["benchmarks"]:
            groups[result["group"]].append(result)
        for work, results in groups.items():
            if any(each["extra_info"].get("library") == "numbann" for each in results):
                rows[work] = Row(work, results, machines[-1]["blas_rate"])
    return machines[0], list(rows.values())


def markdown(header, lines):
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "".join(f"| {' | '.join(line)} |\n" for line in [header, rule, *lines])


def describe(machine):
    installed = {each.name: each.version for each in distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    rates = " and ".join(
        f"{rate / 1e9:.0f} GFLOP/s in {dtype}" for dtype, rate in machine["blas_rate"].items()
    )
    kernels = f" ({machine['blas'][0]} kernels)" if machine["blas"] else ""
    return (
        f"{machine['cpu']['brand_raw']}, {machine['cores']} cores, {machine['system']}, "
        f"Python {machine['python_version']}, {versions}.\n"
        f"numbann uses {machine['vector_bits']}-bit vectors. "
        f"NumPy's BLAS{kernels} multiplies 2048² matrices at {rates}.\n"
    )


def table(rows):
    libraries = [name for name in ["numbann", *PEERS] if any(name in row.seconds for row in rows)]
    ratios = ["Against the fastest peer", "Against a loop", "Of the BLAS rate"]
    header, lines = ["Work", *libraries, *ratios], [row.cells(libraries) for row in rows]
    is_used = [any(column) for column in zip(*lines, strict=True)]
    header, *lines = (list(compress(line, is_used)) for line in [header, *lines])
    return markdown(header, lines)


def by_heading(rows):
    """The rows of each file of benchmarks."""
    suites = {name: [] for name in SUITES}
    for row in rows:
        suites.setdefault(row.suite, []).append(row)
    return {SUITES.get(name, name): part for name, part in suites.items() if part}


def tables(rows):
    return [f"### {heading}\n\n{table(part)}" for heading, part in by_heading(rows).items()]


def spread(name, rows):
    ratios = [row.ratio for row in rows]
    figures = median(ratios), min(ratios), max(ratios)
    return [name, str(len(ratios)), *map(times, figures), str(sum(r < 2 for r in ratios))]


def overview(rows):
    """A line for each table that has peers."""
    lines = []
    for heading, part in by_heading(row for row in rows if row.ratio).items():
        anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        lines.append(spread(f"[{heading}](#{anchor})", part))
    return markdown(["Table", *SPREAD], lines)


def sweep_summary(rows):
    """The lead over the fastest peer on the sweep's `Network` calls, and where it is smallest."""
    rows = [row for row in rows if row.info.get("of_network") and row.ratio]
    if not rows:
        return ""
    rows.sort(key=lambda row: row.ratio)
    seeds = sorted({row.info["seed"] for row in rows})
    groups = {f"Seed {seed}": [row for row in rows if row.info["seed"] == seed] for seed in seeds}
    if len(seeds) > 1:
        groups["All seeds"] = rows
    groups["Without algebra"] = [row for row in rows if not row.info["algebra"]]

    leads = markdown(
        ["The sweep's `Network` calls", *SPREAD],
        [spread(name, part) for name, part in groups.items() if part],
    )
    worst = markdown(
        ["Its worst cases", "numbann", "Against the fastest peer", "Of the BLAS rate"],
        [
            [row.work, duration(row.seconds["numbann"]), row.against(row.peer), row.share_cell()]
            for row in rows[: WORST_SHOWN * len(seeds)]
        ],
    )
    return f"{leads}\n{worst}"


def chart(rows, path):
    rows = [row for row in rows if row.ratio][::-1]
    figure = Figure((10, 1 + 0.16 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for name in PEERS:
        points = [
            (row.seconds[name] / row.seconds["numbann"], k)
            for k, row in enumerate(rows)
            if name in row.seconds
        ]
        if points:
            axes.scatter(*zip(*points, strict=True), s=16, label=name, zorder=2)
    axes.axvline(1, color="black", linewidth=1)
    axes.axvline(2, color="black", linewidth=1, linestyle=":")
    axes.set_yticks(range(len(rows)), [row.work for row in rows], fontsize=6)
    axes.set(xscale="log", xlabel="time, as a multiple of numbann's", ylim=(-1, len(rows)))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.grid(linewidth=0.3)
    figure.legend(loc="outside upper right", ncols=6, fontsize=8)
    figure.savefig(path, dpi=110)


def search_chart(rows, path):
    """The time of one search against the rows of its table."""
    rows = sorted((row for row in rows if "rows" in row.info), key=lambda row: row.info["rows"])
    if not rows:
        return
    figure = Figure((6.5, 3.8), layout="constrained")
    axes = figure.subplots()
    labels = {"NumPy": "NumPy", "JAX": "JAX", "numbann": "numbann, which drops losers early"}
    for name, label in labels.items():
        points = [(row.info["rows"], row.seconds[name]) for row in rows if name in row.seconds]
        if points:
            axes.plot(*zip(*points, strict=True), marker="o", label=label)
    axes.set(xscale="log", yscale="log", xlabel="rows", ylabel="seconds")
    axes.set_title("The best of 1,000 random 10-32-2 nets")
    axes.grid(linewidth=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "results", type=Path, nargs="+", help="a later file's rows replace equal ones"
    )
    parser.add_argument("--print", action="store_true", help="show the tables, and write nothing")
    arguments = parser.parse_args()
    machine, rows = read(arguments.results)
    parts = {
        "summary": "\n".join(
            filter(None, [describe(machine), overview(rows), sweep_summary(rows)])
        ),
        "results": "\n".join(tables(rows)),
    }
    print(*parts.values(), sep="\n")
    if not arguments.print:
        page = DOCS / "benchmarks.md"
        marked = r"(?s)(<!-- (\w+) -->\n).*(?=<!-- end of \2 -->)"
        text = re.sub(marked, lambda found: found[1] + parts[found[2]], page.read_text("utf-8"))
        page.write_text(text, "utf-8")
        chart(rows, DOCS / "benchmarks.png")
        search_chart(rows, DOCS / "search.png")


if __name__ == "__main__":
    main()

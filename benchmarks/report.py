"""Turns pytest-benchmark's JSON into the table and the chart of docs/benchmarks.md."""

import argparse
import json
import re
from collections import defaultdict
from importlib.metadata import distributions
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
PEERS = [
    "scikit-learn",
    "PyTorch",
    "JAX",
    "ONNX Runtime",
    "batched NumPy",
    "Numba loop",
    "Python loop",
]
PACKAGES = ["numba", "numpy", "scikit-learn", "torch", "jax", "onnxruntime"]


def duration(seconds):
    factor, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{float(f'{seconds * factor:.3g}'):g} {unit}"


def times(ratio):
    return f"{ratio:,.0f}×" if ratio >= 20 else f"{ratio:.1f}×" if ratio >= 2 else f"{ratio:.2f}×"


class Row:
    """The best time of each library on one piece of work."""

    def __init__(self, work, results, blas_rate):
        self.seconds = {
            each["extra_info"]["library"]: each["extra_info"].get("seconds", each["stats"]["min"])
            for each in results
        }
        self.info, ours = results[0]["extra_info"], self.seconds["numbann"]
        self.work = work + " (folded)" * self.info.get("folds", False)
        peers = [self.seconds[name] for name in PEERS if name in self.seconds]
        self.ratio = min(peers) / ours if peers else None
        self.numpy_ratio = self.seconds["NumPy"] / ours if "NumPy" in self.seconds else None
        counted = self.info.get("flops") and not self.info.get("folds")
        self.share = self.info["flops"] / ours / blas_rate[self.info["dtype"]] if counted else None

    def cells(self, libraries):
        return [
            self.work + self.info.get("note", ""),
            *(duration(self.seconds[name]) if name in self.seconds else "" for name in libraries),
            f"**{times(self.ratio)}**" if self.ratio else "",
            f"{self.share:.0%}" if self.share else "",
        ]


def read(path):
    run, groups = json.loads(path.read_text()), defaultdict(list)
    for result in run["benchmarks"]:
        groups[result["group"]].append(result)
    machine = run["machine_info"]
    return machine, [Row(work, results, machine["blas_rate"]) for work, results in groups.items()]


def table(machine, rows):
    installed = {each.name: each.version for each in distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    rates = " and ".join(
        f"{rate / 1e9:.0f} GFLOP/s in {dtype}" for dtype, rate in machine["blas_rate"].items()
    )
    libraries = [
        name for name in ["numbann", "NumPy", *PEERS] if any(name in row.seconds for row in rows)
    ]
    lines = [["Work", *libraries, "Against the fastest peer", "Of the BLAS rate"]]
    lines += [["---", *["---:"] * (len(libraries) + 2)], *(row.cells(libraries) for row in rows)]
    return (
        f"{machine['cpu']['brand_raw']}, {machine['cores']} cores, {machine['system']}, "
        f"Python {machine['python_version']}, {versions}.\n"
        f"OpenBLAS ({machine['blas'][0]} kernels) multiplies 2048² matrices at {rates}.\n\n"
        + "".join(f"| {' | '.join(line)} |\n" for line in lines)
    )


def chart(rows, path):
    rows = [row for row in rows if row.ratio or row.numpy_ratio][::-1]
    figure = Figure((10, 1 + 0.16 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for name in ["NumPy", *PEERS]:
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--print", action="store_true", help="show the table, and write nothing")
    arguments = parser.parse_args()
    machine, rows = read(arguments.results)
    text = table(machine, rows)
    print(text)
    if not arguments.print:
        page = DOCS / "benchmarks.md"
        marked = r"(?s)(?<=<!-- results -->\n).*(?=<!-- end of results -->)"
        page.write_text(re.sub(marked, lambda _: text, page.read_text("utf-8")), "utf-8")
        chart(rows, DOCS / "benchmarks.png")


if __name__ == "__main__":
    main()

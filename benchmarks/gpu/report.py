"""Turns the GPU suite's JSON into a Markdown table, printed and written beside it."""

import json
import sys
from collections import defaultdict
from importlib.metadata import distributions
from pathlib import Path

from benchmarks.report import duration, times

PEERS = ["PyTorch", "JAX"]
TF32 = [f"{name} TF32" for name in PEERS]
LIBRARIES = ["CUDA", "CPU", *PEERS, *TF32]
RATIOS = {
    "Against the faster peer": PEERS,
    "With TF32 on": TF32,
    "Against the CPU backend": ["CPU"],
}
PACKAGES = ["numpy", "numba", "numba-cuda", "torch", "jax"]


def cells(work, seconds):
    def against(names):
        others = [seconds[name] for name in names if name in seconds]
        return times(min(others) / seconds["CUDA"]) if others and "CUDA" in seconds else ""

    each = [duration(seconds[name]) if name in seconds else "" for name in LIBRARIES]
    return [work, *each, *map(against, RATIOS.values())]


def table(run):
    groups, machine = defaultdict(dict), run["machine_info"]
    for result in run["benchmarks"]:
        groups[result["group"]][result["extra_info"]["library"]] = result["stats"]["median"]
    installed = {each.name: each.version for each in distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    lines = [["Work", *LIBRARIES, *RATIOS]]
    lines += [["---", *["---:"] * (len(lines[0]) - 1)], *map(cells, groups, groups.values())]
    return (
        f"{machine['gpu']}; {machine['cpu']['brand_raw']}, {machine['cores']} cores; {versions}.\n"
        "Median times in float32, transfers included.\n\n"
        + "".join(f"| {' | '.join(line)} |\n" for line in lines)
    )


if __name__ == "__main__":
    results = Path(sys.argv[1])
    text = table(json.loads(results.read_text()))
    results.with_suffix(".md").write_text(text, "utf-8")
    print(text)

"""numbann's public calls: those of the CPU's table, and those that only this one has."""

from functools import partial

from benchmarks.peers.ours import evolve, fit, fit_many, forward, search

__all__ = ["evolve", "fit", "fit_many", "forward", "forward_members", "search"]


def forward_members(case, backend):
    return partial(case.network(backend).forward, case.own_rows, case.candidates)

"""What a network keeps of one `fit`, so that the next can go on from it."""

from typing import NamedTuple

from numbann.kernels.model import Array
from numbann.kernels.run import Run
from numbann.kernels.steps import DIVERGED, Settings


class OptimizerState(NamedTuple):
    """A pickle holds these fields as a dict, so their names stay."""

    rule: int
    moments: Array
    steps: int
    epochs: int  # with `key`, these give the next orders of rows and dropout masks
    key: int
    params: bytes  # as the fit left them

    def applies_to(self, params: Array, settings: Settings) -> bool:
        """Anyone can write into the views of `params`, so only their values show a change."""
        return settings.rule == self.rule and params.tobytes() == self.params


def state_so_far(run: Run, key: int, before: OptimizerState | None) -> OptimizerState | None:
    """During the run or after it. An epoch that is under way, or was cut short, counts as done."""
    state, settings, moments = run.state, run.settings, run.moments
    if run.running and not (state.epoch or state.position):  # nothing has changed
        return before
    if run.write_back is not None:
        run.write_back()
        moments = moments.copy()  # which the run goes on to change
    if state.status == DIVERGED:  # that has spoilt the moments
        return None
    epochs = settings.earlier_epochs + state.epoch + (state.position > 0)
    return OptimizerState(settings.rule, moments, state.steps, epochs, key, run.params.tobytes())

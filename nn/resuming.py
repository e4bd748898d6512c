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


def state_after(run: Run, key: int) -> OptimizerState | None:
    """A divergence has spoilt the moments. An epoch that was cut short counts as done."""
    state, settings = run.state, run.settings
    if state.status == DIVERGED:
        return None
    epochs = settings.earlier_epochs + state.epoch + (state.position > 0)
    return OptimizerState(
        settings.rule, run.moments, state.steps, epochs, key, run.params.tobytes()
    )

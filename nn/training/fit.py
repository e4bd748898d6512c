"""`Network.fit`: checks its arguments, and trains the network as the driver's only member."""

import math
from typing import Any, NamedTuple

from numbann.checks import arguments, arrays
from numbann.checks.arguments import integer
from numbann.kernels.interface import NonFiniteError
from numbann.kernels.model import Array
from numbann.kernels.steps import DIVERGED
from numbann.learner import Learner, Table
from numbann.progress import Monitor
from numbann.training import levenberg_marquardt
from numbann.training.driver import FitOptions, MakeTrainer, Member, OptimizerState, train
from numbann.training.loss_function import CheckedLoss, Function, own_targets
from numbann.training.optimizers import LevenbergMarquardt, Optimizer


class History(NamedTuple):
    """The losses of each epoch. Without a validation set, `validation_loss` is None."""

    loss: Array
    validation_loss: Array | None


class LastFit(NamedTuple):
    """What a network keeps of one `fit`, so that the next can go on from it."""

    state: OptimizerState | None = None
    params: bytes = b""  # as the fit left them: anyone can write into their views afterwards

    def to_plain(self) -> dict[str, Any] | None:
        """For a pickle."""
        return self.state and self.state._asdict() | {"params": self.params}

    @classmethod
    def from_plain(cls, params: bytes, **state: Any) -> "LastFit":
        return cls(OptimizerState(**state), params)

    def after(self, member: Member | None) -> "LastFit":
        """What takes this one's place, during the member's training or after it."""
        if member is None or (member.running and not member.has_stepped):
            return self
        return LastFit(member.optimizer_state(), member.params.tobytes())

    def state_for(self, params: Array, rule: int) -> OptimizerState | None:
        applies = self.state and self.state.rule == rule and params.tobytes() == self.params
        return self.state if applies else None


NO_FIT = LastFit()


def checked_options(
    optimizer: Any, epochs: Any, batch_size: Any, shuffle: Any, dropout: Any, patience: Any
) -> FitOptions:
    if not isinstance(optimizer, (Optimizer, LevenbergMarquardt)):
        raise TypeError(
            "optimizer must be an SGD(...), an Adam(...) or a LevenbergMarquardt(), "
            f"not {optimizer!r}"
        )
    return FitOptions(
        optimizer,
        integer(epochs, "epochs"),
        0 if batch_size is None else integer(batch_size, "batch_size"),
        arguments.number(dropout, "dropout", least=0, below=1),
        arguments.flag(shuffle, "shuffle"),
        None if patience is None else integer(patience, "patience"),
    )


def trainer_for(net: Learner, options: FitOptions, loss: Function | None) -> MakeTrainer:
    """Refuses a loss function that it cannot train on."""
    if loss is not None and not callable(loss):
        raise TypeError(f"loss must be a function or None, not {loss!r}: give a name to Network")
    name = net.backend_name
    if isinstance(options.optimizer, LevenbergMarquardt):
        levenberg_marquardt.check(net.backend.model, name, options.dropout, loss is not None)
        return levenberg_marquardt.Options(name, options.optimizer.l2 == "auto").trainer
    if loss is not None and not net.backend.trainer.takes_loss_functions:
        raise ValueError(f"backend={name!r} cannot train on a loss function: use 'cpu'")
    return net.backend.trainer


def new_member(
    net: Learner,
    table: Table,
    validation: Any,
    loss: Function | None,
    options: FitOptions,
    last_fit: LastFit,
) -> Member:
    """The network with its rows, ready to go on from `last_fit` if that still applies."""
    backend, params, (X, y, weight) = net.backend, net.params, table
    if not all(map(math.isfinite, backend.extremes(params))):  # on the host: no upload
        raise NonFiniteError.of("params", params.dtype)
    make_trainer = trainer_for(net, options, loss)
    read = arrays.targets if loss is None else own_targets
    data, held_out = arrays.training_set(backend, net.by_name(X), y, weight, "", read), None
    if validation is not None:
        held_out = arrays.validation_set(backend, validation, net.columns, read)
    elif options.patience is not None:
        raise ValueError("patience needs validation=(X, y) to watch")
    earlier = last_fit.state_for(params, options.optimizer.rule)
    key = earlier.key if earlier and net.random_state is None else net.new_key()
    member = options.member(backend, params, data, key, earlier, held_out)
    member.loss_function = loss and CheckedLoss(loss, backend, params, data, held_out)
    member.make_trainer = make_trainer
    return member


def fit(member: Member, monitor: Monitor) -> History:
    state, reported = member.state, (0, 0)

    def report() -> bool:
        nonlocal reported
        epoch, position = state.epoch, state.position
        if not (member.running or monitor.has_audience):
            return False
        is_within_batch = (epoch, position) == reported
        if state.status == DIVERGED or is_within_batch or member.validating:
            return False
        reported = epoch, position
        return monitor.stops_at(member.epochs_done, member.latest_loss)

    with monitor:
        train(member.make_trainer, [member], report, by_epoch=monitor.callback is not None)
    member.raise_if_diverged()
    validated = member.validation is not None
    return History(member.curve("loss"), member.curve("validation_loss") if validated else None)

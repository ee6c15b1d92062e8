"""How long a training step takes on this machine."""

import time
from typing import Any

import keras

from tfkd.data.batches import Batches
from tfkd.training.checkpoint import training_state

WARM_UP_STEPS = 3  # they build the graph and its kernels
_ENDLESS = 1_000_000  # steps


def seconds_per_step(model: keras.Model, batches: Batches, for_seconds: float, late: bool = False) -> float:
    """Times real steps of a compiled model, and then puts every variable back as it was.

    `late` steps are those at the end of training, when a teacher has faded.
    """
    variables = training_state(model)
    before = [variable.numpy() for variable in variables]
    stopwatch = _Stopwatch(for_seconds)
    if late:
        model.optimizer.iterations.assign(_ENDLESS)
    model.fit(batches.stream(), steps_per_epoch=_ENDLESS, shuffle=False, verbose=0, callbacks=[stopwatch])
    for variable, value in zip(variables, before, strict=True):
        variable.assign(value)
    return (stopwatch.starts[-1] - stopwatch.starts[0]) / (len(stopwatch.starts) - 1)


class _Stopwatch(keras.callbacks.Callback):
    def __init__(self, for_seconds: float) -> None:
        super().__init__()
        self.for_seconds = for_seconds
        self.starts: list[float] = []

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if batch >= WARM_UP_STEPS:
            self.starts.append(time.monotonic())
            self.model.stop_training = self.starts[-1] - self.starts[0] > self.for_seconds

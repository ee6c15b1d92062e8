"""Letting the teacher fall silent.

A small student that must copy its teacher to the end has too little room left for its own task.
"""

from typing import Any

import keras

from tfkd.training.schedule import Schedule


class Fading(keras.callbacks.Callback):
    """Takes a Distiller's `strength` from 1 to 0 over the first `share` of the steps, or of a `schedule`'s."""

    def __init__(self, share: float, schedule: Schedule | None) -> None:
        super().__init__()
        self.share, self.schedule = share, schedule

    def on_train_begin(self, logs: Any = None) -> None:
        self.steps = self.schedule.steps if self.schedule else self.params["epochs"] * (self.params["steps"] or 0)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self.steps:  # Keras does not know how long a generator is
            done = int(self.model.optimizer.iterations.numpy())
            self.model.strength.assign(max(0.0, 1 - done / (self.share * self.steps)))

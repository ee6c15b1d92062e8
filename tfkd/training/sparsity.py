"""Sparse training: bringing batch-norm scales to 0, so that channels can be cut without harm."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from tfkd.darknet.model import DarknetModel
from tfkd.model.yolo_net import YoloNet
from tfkd.slimming import prunable_layers
from tfkd.training.schedule import learning_rate
from tfkd.training.settings import Training

FIRST_CHOICE, FADED = 0.1, 0.85  # shares of the steps
WAVES = 8  # once some channels are gone, others matter more, so they are not all chosen at once
LATE_ALPHA_DIVISOR = 100

PartialCut = Callable[[DarknetModel, float], DarknetModel]  # goes this part of the way, from 0 to 1


class FadeOut(keras.callbacks.Callback):
    """Brings γ and β of the channels that `cut` would remove to 0, in waves, while the others take over.

    γ alone says little: a whole layer's can shrink at no cost, because the next batch norm undoes it. So `cut` is shown
    |γ·∂L/∂γ| in its place, which is what losing the channel would add to the loss (Molchanov et al. 2019).
    """

    def __init__(self, net: YoloNet, cut: PartialCut, steps: int) -> None:
        super().__init__()
        self.net, self.cut = net, cut
        self.layers = {index: net.convolutions[str(index)] for index in prunable_layers(net.network)}
        shares = np.linspace(FIRST_CHOICE, FADED, WAVES + 1)
        self.bounds = np.unique([int(shares[0] * steps), *np.ceil(shares[1:] * steps).astype(int)])
        self.leaving: dict[int, np.ndarray] = {}
        self.gone: dict[int, np.ndarray] = {}

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        step = int(self.model.optimizer.iterations.numpy())
        wave, waves = int(np.searchsorted(self.bounds, step, "right")), len(self.bounds) - 1
        self.steps_left = self.bounds[wave] - step if wave <= waves else 1
        # Choosing anew in each epoch leaves nothing to remember when training resumes.
        if wave and (step in self.bounds or batch == 0):
            faded = {index: layer.gamma.numpy() == 0 for index, layer in self.layers.items()}
            self.leaving = self._choose(wave / waves) if wave <= waves else faded
            self.gone = {index: faded[index] & leaving for index, leaving in self.leaving.items()}

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        _ = self.model  # on JAX, this brings the variables up to date
        for index, leaving in self.leaving.items():
            factors = (np.where(leaving, 1 - 1 / self.steps_left, 1) * ~self.gone[index]).astype(np.float32)
            for variable in (self.layers[index].gamma, self.layers[index].bias):
                variable.assign(variable.numpy() * factors)

    def _choose(self, part: float) -> dict[int, np.ndarray]:
        model = self.net.to_darknet()
        weights = dict(model.weights)
        for index, layer in self.layers.items():
            norm = weights[index].norm
            assert norm
            numbers = np.arange(len(norm.gamma), dtype=np.float32)  # the variances that come back name what stayed
            marked = replace(norm, gamma=norm.gamma * self._typical_gradient(layer.gamma), variance=numbers)
            weights[index] = replace(weights[index], norm=marked)
        narrow = self.cut(replace(model, weights=weights), part)
        return {
            index: ~np.isin(np.arange(len(layer.bias)), kept.variance)
            for index, layer in weights.items()
            if index in self.layers and (kept := narrow.weights[index].norm)
        }

    def _typical_gradient(self, gamma: keras.Variable) -> np.ndarray:
        """Adam tracks its mean square anyway. Under SGD, γ has to speak for itself."""
        optimizer = self.model.optimizer
        if not (isinstance(optimizer, keras.optimizers.Adam) and optimizer.built):
            return np.ones(1, np.float32)
        return np.asarray(np.sqrt(optimizer._velocities[optimizer._get_variable_index(gamma)].numpy() + 1e-24))


class PullScales(keras.callbacks.Callback):
    """What α·Σ|γ| in the loss does under SGD with momentum, with α divided by 100 halfway.

    It pulls outside the optimizer, because Adam would rescale a loss term.
    """

    def __init__(self, net: YoloNet, settings: Training, steps: int, alpha: float) -> None:
        super().__init__()
        self.gammas = [net.convolutions[str(index)].gamma for index in prunable_layers(net.network)]
        self.settings, self.steps, self.alpha = settings, steps, alpha

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        progress = (int(self.model.optimizer.iterations.numpy()) + 0.5) / self.steps
        alpha = self.alpha if progress <= 0.5 else self.alpha / LATE_ALPHA_DIVISOR
        pull = np.float32(alpha * learning_rate(self.settings, progress) / (1 - self.settings.momentum))
        for gamma in self.gammas:
            values = gamma.numpy()
            gamma.assign(values - np.clip(values, -pull, pull))


def scales_of(model: DarknetModel) -> dict[int, np.ndarray]:
    return {index: layer.norm.gamma for index, layer in model.weights.items() if layer.norm}

"""Magnitude pruning, as callbacks for `fit`."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from tfkd.darknet.network import Conv, Network
from tfkd.errors import UserError
from tfkd.model.operations import Tensor
from tfkd.model.yolo_net import YoloNet
from tfkd.training.in_step import InStep

MASK_UPDATES = 20
OWN_STAGE = (0.0, 0.5)  # the shares of the steps between which zeros are made; the rest recover
WHILE_LEARNING = (0.4, 0.75)  # in a student's own steps, once it knows its weights and while its rate is still high


def prunable_kernels(network: Network) -> list[int]:
    """All but the first convolution, the heads and depthwise filters, which are few and matter most."""
    spared = {min(network.convolutions), *(index - 1 for index in network.yolos)}
    if network.layers[0] in (Conv(1), Conv(3)):  # it only rescales the image, for a Keras backbone
        spared.add(1)
    depthwise = {
        index for index, conv in network.convolutions.items() if conv.groups > 1 == network.kernel_shape(index)[2]
    }
    return sorted(network.convolutions.keys() - spared - depthwise)


class HoldZeros(InStep):
    """Keeps at zero the weights that are zero. They are their own mask, so a resumed run needs no other state."""

    def __init__(self, net: YoloNet) -> None:
        super().__init__()
        layers = (net.convolutions[str(index)] for index in prunable_kernels(net.network))
        self.layers = [layer for layer in layers if layer.trainable]  # a frozen one could not recover

    def before_update(self, trainer: Any) -> list[Tensor]:
        return [ops.cast(ops.not_equal(layer.kernel, 0), "float32") for layer in self.layers]

    def after_update(self, trainer: Any, masks: list[Tensor]) -> None:
        for layer, mask in zip(self.layers, masks, strict=True):
            layer.keep(mask)


class MagnitudePruning(HoldZeros):
    """Zeroes the smallest weights of each kernel, more and more over the `ramp` of `steps`, or of the fit's."""

    def __init__(
        self, net: YoloNet, sparsity: float, steps: int | None = None, ramp: tuple[float, float] = OWN_STAGE
    ) -> None:
        super().__init__(net)
        self.sparsity, self.steps, self.ramp = sparsity, steps, ramp

    def on_train_begin(self, logs: Any = None) -> None:
        super().on_train_begin()
        steps = self.steps or float(self.model.length.numpy())
        if math.isinf(steps):
            raise UserError(
                "MagnitudePruning must know how long training is. Give it `steps`, or `fit` `steps_per_epoch`."
            )
        first, last = (int(self.model.start.numpy() + share * steps) for share in self.ramp)
        interval = max(1, (last - first) // MASK_UPDATES)
        self.updates = range(first, max(last, first + 1) + 1, interval)  # counted from 1

    def on_step(self, step: int, starts_epoch: bool) -> None:
        if step + 1 in self.updates[1:]:
            _ = self.model
            kernels = [layer.to_darknet().kernel for layer in self.layers]
            for layer, mask in zip(self.layers, self.masks_for(kernels, step + 1), strict=True):
                layer.keep(mask)

    def masks_for(self, kernels: list[np.ndarray], step: int) -> list[np.ndarray]:
        """By TFMOT's schedule and engine, on copies, so that the step itself may run on any backend."""
        import tensorflow as tf

        from tfkd.optimization.tfmot import PolynomialDecay, Pruning

        if keras.backend.backend() != "tensorflow":
            tf.config.set_visible_devices([], "GPU")  # TensorFlow would claim its memory
        schedule = PolynomialDecay(0.0, self.sparsity, self.updates[0], self.updates[-1], frequency=1)
        with tf.device("CPU"):
            triples = [(tf.Variable(kernel), tf.Variable(np.ones_like(kernel)), tf.Variable(0.0)) for kernel in kernels]
            Pruning(lambda: tf.constant(step, tf.int64), triples, schedule, (1, 1), "AVG").conditional_mask_update()
        return [mask.numpy() for _, mask, _ in triples]

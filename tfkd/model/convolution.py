"""One [convolutional] section, up to its activation."""

from typing import Any

import keras
import numpy as np
from keras import ops

from tfkd.darknet.batch_norm import STORED_VARIANCE, TRAINING_VARIANCE, with_variance
from tfkd.darknet.model import BATCH_NORM_EPSILON, BatchNorm, ConvWeights
from tfkd.darknet.network import Conv
from tfkd.model.operations import Tensor, channel_group, concatenate, convolve

MOMENTUM = 0.95  # forgets the initial statistics within a hundred steps, as short schedules need


class Convolution(keras.layers.Layer):
    def __init__(self, conv: Conv, weights: ConvWeights, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.conv, weights = conv, with_variance(weights, TRAINING_VARIANCE)
        self.depthwise = conv.groups > 1 and weights.kernel.shape[2] == 1
        self.kernel = self._variable("kernel", weights.kernel)  # [size, size, inputs / groups, filters]
        self.bias = self._variable("bias", weights.bias)
        if weights.norm is not None:
            self.gamma = self._variable("gamma", weights.norm.gamma)
            self.mean = self._variable("mean", weights.norm.mean, trainable=False)
            self.variance = self._variable("variance", weights.norm.variance, trainable=False)
        self.built = True

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        groups = 1 if self.depthwise else self.conv.groups
        # Group by group: TensorFlow has no CPU gradient for grouped convolutions, and the Edge TPU has no operator.
        x = concatenate([self._convolve_group(x, groups, group, training) for group in range(groups)])
        return self.normalize(x, training) if self.conv.batch_normalize and self.trainable else x

    def normalize(self, x: Tensor, training: bool) -> Tensor:
        x = ops.cast(x, self.variable_dtype)
        if training and self.trainable:
            x, mean, variance = _normalize_batch(x, self.gamma, self.bias)
            self.mean.assign(MOMENTUM * self.mean + (1 - MOMENTUM) * mean)
            self.variance.assign(MOMENTUM * self.variance + (1 - MOMENTUM) * variance)
        else:
            x = ops.batch_normalization(x, self.mean, self.variance, -1, self.bias, self.gamma, BATCH_NORM_EPSILON)
        return ops.cast(x, self.compute_dtype)

    def to_darknet(self) -> ConvWeights:
        norm = None
        if self.conv.batch_normalize:
            norm = BatchNorm(self.gamma.numpy(), self.mean.numpy(), self.variance.numpy())
        return with_variance(ConvWeights(self.kernel.numpy(), self.bias.numpy(), norm), STORED_VARIANCE)

    def keep(self, mask: Tensor) -> None:
        """Zeroes the weights of the kernel where `mask` is 0."""
        self.kernel.assign(self.kernel * mask)

    def group_kernel(self, groups: int, group: int, training: bool) -> Tensor:
        return channel_group(self.kernel.value, groups, group)

    def group_output(self, x: Tensor) -> Tensor:
        return x

    def _convolve_group(self, x: Tensor, groups: int, group: int, training: bool) -> Tensor:
        kernel = self.group_kernel(groups, group, training)
        bias = None if self.conv.batch_normalize else self.bias.value
        if self.conv.batch_normalize and not self.trainable:  # folded in, it takes no pass over the features
            scale = self.gamma * ops.rsqrt(self.variance + BATCH_NORM_EPSILON)
            kernel = kernel * ops.cast(channel_group(scale, groups, group), kernel.dtype)
            bias = self.bias - self.mean * scale
        if self.depthwise:
            kernel = ops.reshape(kernel, (self.conv.size, self.conv.size, self.conv.groups, -1))
        x = convolve(channel_group(x, groups, group), kernel, self.conv, self.depthwise)
        if bias is not None:
            x = _add_bias(x, ops.cast(channel_group(bias, groups, group), self.compute_dtype))
        return self.group_output(x)

    def _variable(self, name: str, value: np.ndarray, trainable: bool = True) -> keras.Variable:
        # Under mixed precision, batch norm stays in float32: its running statistics move by too little for less.
        autocast = name == "kernel"
        return self.add_weight(
            value.shape, lambda shape, dtype: value, name=name, trainable=trainable, autocast=autocast
        )


def _add_bias(x: Tensor, bias: Tensor) -> Tensor:
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        return tf.nn.bias_add(x, bias)  # unlike +, this fuses with the convolution and its activation
    return x + bias


def _normalize_batch(x: Tensor, gamma: Tensor, beta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The normalized batch, with its mean and variance."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        # Keras's own layer skips this fused kernel, and narrow networks then train at half the speed on a CPU.
        return tf.compat.v1.nn.fused_batch_norm(x, gamma, beta, epsilon=BATCH_NORM_EPSILON)
    mean, variance = ops.moments(x, axes=(0, 1, 2))
    return ops.batch_normalization(x, mean, variance, -1, beta, gamma, BATCH_NORM_EPSILON), mean, variance

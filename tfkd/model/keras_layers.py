"""Ordinary Keras layers, one by one, as Darknet layers that compute the same."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from tfkd.darknet.model import BATCH_NORM_EPSILON, BatchNorm, ConvWeights
from tfkd.darknet.network import (
    IMAGE,
    LEAKY_SLOPE,
    Activation,
    Conv,
    Dropout,
    Layer,
    MaxPool,
    Route,
    Shortcut,
    Upsample,
)
from tfkd.errors import UserError
from tfkd.model.foreign import expected_range
from tfkd.model.keras_graph import ENDS_FEATURES, Step

_ACTIVATIONS: dict[str, Activation] = {
    "linear": "linear",
    "relu": "relu",
    "relu6": "relu6",
    "sigmoid": "logistic",
    "silu": "swish",
    "mish": "mish",
}
_RESCALING = ("Rescaling", "Normalization", "BatchNormalization", "Add", "Subtract", "Multiply", "Divide", "TrueDivide")
SUPPORTED = "docs/networks.md lists the layers that a backbone may have."


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """A Keras tensor: a Darknet layer's output, and what the next layer must yet do to it."""

    index: int
    channels: int
    stride: int = 1
    padding: tuple[tuple[int, int], ...] = ((0, 0), (0, 0))  # before and after the rows, and the columns
    rescaled: np.ndarray | None = None  # of the image alone, [2, 1, 1, C]: what has become of the inputs 0 and 1
    shared: bool = False  # something else reads this too, so nothing may be fused into its layer


class Builder:
    def __init__(self, name: str, channels: int, layer_names: list[str]) -> None:
        self.name, self.channels, self.layer_names = name, channels, layer_names
        self.layers: list[Layer] = []
        self.maps: list[FeatureMap] = []  # of each layer
        self.weights: dict[int, ConvWeights] = {}
        self.unmeasured: set[int] = set()
        self.notes: list[str] = []
        self.shrinking: list[str] = []

    def add(self, step: Step, inputs: list[FeatureMap]) -> FeatureMap:
        layer = self.current = step.operation
        kind = type(layer).__name__
        if not inputs:
            return FeatureMap(IMAGE, self.channels, rescaled=np.arange(2.0).repeat(self.channels).reshape(2, 1, 1, -1))
        x = inputs[0]
        if not type(layer).__module__.startswith("keras."):
            raise self.refusal("is a custom layer")
        if getattr(layer, "data_format", None) == "channels_first":
            raise self.refusal("is channels_first", "Build the model with channels_last.")
        if kind in ("Identity", "GaussianNoise", "GaussianDropout", "ActivityRegularization"):
            return x
        if x.rescaled is not None and not np.any(x.padding):
            if kind == "Resizing" or kind.startswith("Random"):  # training does both itself, with the boxes
                return x
            if kind in _RESCALING and len(inputs) == 1 and isinstance(step.arguments.args[0], keras.KerasTensor):
                result = layer(ops.cast(x.rescaled, "float32"), *step.arguments.args[1:])
                return replace(x, rescaled=ops.convert_to_numpy(ops.cast(result, "float32")))
        match kind:
            case "ZeroPadding2D":
                return replace(x, padding=tuple(map(tuple, np.add(x.padding, layer.padding).tolist())))
            case "Conv2D" | "DepthwiseConv2D" | "SeparableConv2D":
                return self.activate(self.add_convolution(layer, x), self.activation(layer.activation))
            case "MaxPooling2D" | "AveragePooling2D":
                return self.add_pool(layer, x)
        if any(np.any(one.padding) for one in inputs):
            raise self.refusal("follows a ZeroPadding2D", "Only a convolution or a pooling layer may.")
        x, *others = inputs = [self.settled(one) for one in inputs]
        match kind:
            case "BatchNormalization" if layer.axis in (-1, 3):
                return self.normalize(layer, x)
            case "Activation":
                return self.activate(x, self.activation(layer.activation))
            case "ReLU" | "LeakyReLU" | "Relu" | "Relu6" | "Sigmoid" | "Silu":
                return self.activate(x, self.activation(layer))
            case "Add" if others and all((one.channels, one.stride) == (x.channels, x.stride) for one in others):
                for other in others:
                    x, other = (other, x) if other.index == len(self.layers) - 1 else (x, other)
                    x = self.append(Shortcut(other.index), x)
                return x
            case "Concatenate" if layer.axis in (-1, 3):
                channels = sum(one.channels for one in inputs)
                return self.append(Route(tuple(one.index for one in inputs)), x, channels)
            case "UpSampling2D" if layer.interpolation == "nearest" and layer.size[0] == layer.size[1] <= x.stride:
                return self.append(Upsample(layer.size[0]), x, stride=x.stride // layer.size[0])
            case "Dropout" | "SpatialDropout2D":
                return self.append(Dropout(layer.rate), x)
        if isinstance(layer, ENDS_FEATURES):
            raise self.refusal("feeds back into the feature maps, as in squeeze-and-excitation, which Darknet lacks")
        raise self.refusal("has no Darknet layer that computes the same")

    def refusal(self, cause: str, advice: str = SUPPORTED) -> UserError:
        return UserError(
            f"{self.name}: the layer {self.current.name!r} ({type(self.current).__name__}) {cause}. {advice}"
        )

    def append(self, layer: Layer, x: FeatureMap, channels: int | None = None, stride: int | None = None) -> FeatureMap:
        if x.index != len(self.layers) - 1 and not isinstance(layer, Route):
            self.append(Route((x.index,)), x)
        self.maps.append(FeatureMap(len(self.layers), channels or x.channels, stride or x.stride))
        self.layers.append(layer)
        return self.maps[-1]

    def settled(self, x: FeatureMap) -> FeatureMap:
        """The rescaled image as a layer of its own. A [route] cannot name the image, so this is the first."""
        if x.rescaled is None:
            return x
        matrix, offset = self.from_pixels(x)
        self.weights[0] = ConvWeights(matrix[None, None], offset)
        return replace(self.append(Conv(x.channels), x), padding=x.padding)

    def from_pixels(self, x: FeatureMap) -> tuple[np.ndarray, np.ndarray]:
        """The matrix and the offset that make `x` of our own input, in 0..1."""
        assert x.rescaled is not None
        offset, gain = x.rescaled[0].ravel(), (x.rescaled[1] - x.rescaled[0]).ravel()
        expected, reason = expected_range(gain.mean(), offset.mean(), self.layer_names)
        self.notes = [f"{self.name} is given its pixels as {expected.name}, {reason}."]
        black, *pure = expected(255 * np.eye(x.channels + 1, x.channels, -1)) * gain + offset
        return (pure - black).astype(np.float32), black.astype(np.float32)

    def add_convolution(self, layer: Any, x: FeatureMap) -> FeatureMap:
        kernel, *pointwise = (
            (layer.depthwise_kernel, layer.pointwise_kernel)
            if isinstance(layer, layers.SeparableConv2D)
            else (layer.kernel,)
        )
        kernel, bias = as_array(kernel), as_array(layer.bias) if layer.use_bias else 0.0
        if not isinstance(layer, layers.Conv2D):
            kernel = kernel.reshape(*kernel.shape[:2], 1, -1)  # [rows, columns, inputs, multiplier] by filter
        steps = layer.dilation_rate
        dilated = np.zeros((*((np.array(kernel.shape[:2]) - 1) * steps + 1), *kernel.shape[2:]), np.float32)
        dilated[:: steps[0], :: steps[1]] = kernel
        x = self.convolve(x, dilated, 0.0 if pointwise else bias, layer.strides, layer.padding)
        return self.convolve(x, as_array(pointwise[0]), bias) if pointwise else x

    def convolve(
        self, x: FeatureMap, kernel: np.ndarray, bias: Any = 0.0, strides: Sequence[int] = (1, 1), mode: str = "valid"
    ) -> FeatureMap:
        """Darknet's kernels are square and its padding is even all round. A rim of zeros makes any window so."""
        stride, before = self.window(x, kernel.shape[:2], strides, mode)
        after = np.array(kernel.shape[:2]) - 1 - before
        padding = int(max(*before, max(after) - stride + 1))
        size = int(padding + 1 + max(*after, padding))
        if x.rescaled is not None:
            matrix, offset = self.from_pixels(x)
            is_padded = padding > 0 or size > stride
            if kernel.shape[2] < x.channels or (is_padded and np.abs(offset).max() > 1e-6):
                x = self.settled(x)  # folded in, the offset would change what the padding stands for
            else:
                kernel, bias = np.einsum("ij,yxjf->yxif", matrix, kernel), bias + offset @ kernel.sum(axis=(0, 1))
        rim = [(padding - first, size - 1 - padding - last) for first, last in zip(before, after, strict=True)]
        filters, groups = kernel.shape[3], x.channels // kernel.shape[2]
        x = self.append(Conv(filters, size, stride, padding, groups, True), x, filters, x.stride * stride)
        # Slimming ranks channels by batch norm, so every convolution gets one.
        zeros = np.zeros(filters, np.float32)
        norm = BatchNorm(zeros + 1, zeros, zeros + 1 - BATCH_NORM_EPSILON)
        self.weights[x.index] = ConvWeights(np.pad(kernel, [*rim, (0, 0), (0, 0)]), zeros + bias, norm)
        self.unmeasured.add(x.index)
        return x

    def window(self, x: FeatureMap, sizes: Sequence[int], strides: Sequence[int], mode: str) -> tuple[int, np.ndarray]:
        """The stride, and the padding before the rows and the columns, for sides that the stride divides."""
        if (stride := strides[0]) != strides[1]:
            raise self.refusal("has unequal strides", "Darknet's are the same across and down.")
        before, total = np.array(x.padding)[:, 0], np.sum(x.padding, axis=1)
        needed = np.maximum(np.array(sizes) - stride, 0)
        if (total >= sizes).any() or (mode == "same" and total.any()):
            raise self.refusal("is padded until its output outgrows the image", "Pad it less.")
        if mode == "same":
            return stride, needed // 2
        if (total < needed).any():
            self.shrinking.append(self.current.name)
        return stride, np.where(total < needed, (needed + 1) // 2, before)

    def add_pool(self, layer: Any, x: FeatureMap) -> FeatureMap:
        size, x = layer.pool_size[0], self.settled(x)
        if isinstance(layer, layers.AveragePooling2D):
            if layer.padding == "same" and max(layer.pool_size) > layer.strides[0]:
                raise self.refusal("averages fewer values at the border", 'Use padding="valid" after a ZeroPadding2D.')
            kernel = np.full((*layer.pool_size, 1, x.channels), 1 / np.prod(layer.pool_size), np.float32)
            return self.convolve(x, kernel, 0.0, layer.strides)
        stride, before = self.window(x, layer.pool_size, layer.strides, layer.padding)
        if size != layer.pool_size[1] or before[0] != before[1]:
            raise self.refusal("is not square")
        total = max(2 * int(before[0]), size - stride)
        if layer.padding == "valid" and not np.any(x.padding):
            total = max(size - stride, 0)
        elif np.any(x.padding):
            never_negative = getattr(self.layers[x.index], "activation", None) in ("relu", "relu6", "logistic")
            if not (never_negative and total // 2 == before[0] and total < size):
                raise self.refusal("may pick the zeros of its ZeroPadding2D", 'Use padding="same" instead.')
        return self.append(MaxPool(size, stride, total), x, stride=x.stride * stride)

    def per_channel(self, x: FeatureMap) -> FeatureMap:
        """A layer that copies its input, to carry a batch norm or an activation that follows no convolution."""
        return self.convolve(x, np.ones((1, 1, 1, x.channels), np.float32))

    def is_open(self, x: FeatureMap) -> bool:
        return not x.shared and getattr(self.layers[x.index], "activation", None) == "linear"

    def normalize(self, layer: Any, x: FeatureMap) -> FeatureMap:
        x = x if self.is_open(x) and x.index in self.unmeasured else self.per_channel(x)
        own, padded = self.weights[x.index], as_array(layer.moving_variance) + layer.epsilon
        variance = np.maximum(padded - BATCH_NORM_EPSILON, 0)
        gamma = (as_array(layer.gamma) if layer.scale else 1) * np.sqrt((variance + BATCH_NORM_EPSILON) / padded)
        beta = as_array(layer.beta) if layer.center else np.zeros_like(gamma)
        norm = BatchNorm(gamma, as_array(layer.moving_mean) - own.bias, variance)
        self.weights[x.index] = ConvWeights(own.kernel, beta, norm)
        self.unmeasured.remove(x.index)
        return x

    def activation(self, given: Any) -> Activation:
        if isinstance(given, layers.ReLU | layers.LeakyReLU):
            shape = round(given.negative_slope, 6), getattr(given, "max_value", None), getattr(given, "threshold", 0)
            known: dict[Any, Activation] = {(0, None, 0): "relu", (0, 6, 0): "relu6", (LEAKY_SLOPE, None, 0): "leaky"}
            if shape in known:
                return known[shape]
            name = "slope {:g}, maximum {}, threshold {:g}".format(*shape)
        else:
            name = getattr(given, "__name__", type(given).__name__).lower()
            if name in _ACTIVATIONS and given.__module__.startswith("keras."):
                return _ACTIVATIONS[name]
        advice = f"Use {', '.join(_ACTIVATIONS)} or LeakyReLU({LEAKY_SLOPE})."
        raise self.refusal(f"has an activation that Darknet lacks ({name})", advice)

    def activate(self, x: FeatureMap, activation: Activation) -> FeatureMap:
        if activation != "linear":
            x = x if self.is_open(x) else self.per_channel(x)
            self.layers[x.index] = replace(self.layers[x.index], activation=activation)  # type: ignore[arg-type]
        return x


def as_array(variable: Any) -> np.ndarray:
    return np.asarray(ops.convert_to_numpy(variable), np.float32)

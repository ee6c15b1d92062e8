"""A Keras model as the backbone of a detector, under our neck and heads."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import keras
import numpy as np

from tfkd.darknet.adapt import only_for_heads
from tfkd.darknet.model import BATCH_NORM_EPSILON, BatchNorm, ConvWeights, DarknetModel
from tfkd.darknet.network import (
    IMAGE,
    Conv,
    Network,
    Shortcut,
    Upsample,
    Yolo,
)
from tfkd.darknet.source import Source
from tfkd.darknet.validation import first_fault
from tfkd.errors import UserError
from tfkd.model.keras_graph import Step, feature_steps
from tfkd.model.keras_layers import SUPPORTED, Builder, FeatureMap, as_array
from tfkd.model.yolo_net import YoloNet
from tfkd.runtime.resize import prepare

HEAD_STRIDES = (16, 8, 4)
DEFAULT_SIZE = (320, 256)
WIDE_NECK_WEIGHTS = 1_000_000  # from this size, a backbone gets a neck twice as wide


@dataclass(frozen=True, eq=False)
class Backbone(Source):
    """`network` is a whole detector, and `weights` are those of the layers that came from Keras."""

    unmeasured: frozenset[int] = frozenset()  # convolutions whose batch norm was added here, and does nothing yet
    notes: tuple[str, ...] = ()

    def with_heads(self, strides: Collection[int]) -> Backbone:
        if self.classes and set(strides) == {head.stride for head in self.network.heads}:
            return self  # tfkd's own file, whose cfg stays as written
        network, moved = only_for_heads(self.network, strides)
        weights = {moved[index]: layer for index, layer in self.weights.items() if index in moved}
        unmeasured = frozenset(moved[index] for index in self.unmeasured if index in moved)
        return replace(self, network=network, weights=weights, unmeasured=unmeasured)

    def measured(self, model: DarknetModel, images: Iterable[np.ndarray]) -> DarknetModel:
        """The same function, with the images' statistics in the added batch norms, so that training starts from it."""
        if not (pixels := [prepare(image, model.spec)[0] for image in images if self.unmeasured]):
            return model
        net, weights = YoloNet(model), dict(model.weights)
        outputs = net.layer_outputs(np.stack(pixels).astype(np.float32) / 255)
        for index in self.unmeasured:
            values = as_array(net.convolutions[str(index)](outputs[index - 1]))
            mean, variance = (one(values, axis=(0, 1, 2), dtype=float).astype(np.float32) for one in (np.mean, np.var))
            norm = BatchNorm(np.sqrt(variance + BATCH_NORM_EPSILON), mean - weights[index].bias, variance)
            weights[index] = ConvWeights(weights[index].kernel, mean, norm)
        return replace(model, weights=weights)


def as_backbone(model: keras.Model, name: str) -> Backbone:
    """A classifier's top is left out. Several outputs are taken as the feature maps for the neck."""
    steps, ends = feature_steps(model, name)
    if len(shape := steps[0].shape) != 4 or shape[3] not in (1, 3):
        raise UserError(f"{name} takes {shape}. A backbone takes images as (batch, height, width, 1 or 3).")
    builder = Builder(name, shape[3], [step.operation.name for step in steps])
    readers, maps = Counter([*ends, *(source for step in steps for source in step.inputs)]), dict[Step, FeatureMap]()
    for step in steps:
        made = builder.add(step, [maps[source] for source in step.inputs])
        maps[step] = replace(builder.settled(made), shared=True) if readers[step] > 1 else made
    if any(maps[end].index == IMAGE for end in ends):
        raise UserError(f"{name} has no convolution before its top, so it gives no features. {SUPPORTED}")
    levels = _levels(builder) | {maps[end].stride: maps[end].index for end in ends}
    coarsest, last = max(levels), max(maps[end].stride for end in ends)
    strides = _add_neck(builder, {stride: index for stride, index in levels.items() if stride <= last})
    resized = [step.shape for step in steps if isinstance(step.operation, keras.layers.Resizing)]
    width, height = (
        coarsest * max(1, round((side or default) / coarsest))
        for side, default in zip([shape, *resized][-1][2:0:-1], DEFAULT_SIZE, strict=True)
    )
    network = Network(width, height, shape[3], tuple(builder.layers))
    if fault := first_fault(network):
        raise UserError(f"{name} cannot be a backbone: {fault.cause}")
    if builder.shrinking:
        builder.notes.append(f"Now padded, so that the features tile the image: {', '.join(builder.shrinking[:8])}.")
    unmeasured, notes = frozenset(builder.unmeasured), tuple(builder.notes)
    return Backbone(name, network, builder.weights, None, unmeasured, notes).with_heads(strides)


def _levels(builder: Builder) -> dict[int, int]:
    """The last layer at each stride, but for one that only widens for a depthwise layer, as in MobileNetV2."""
    levels = {}
    for index, layer in enumerate(builder.layers):
        after, x = builder.layers[index + 1 :][:1], builder.maps[index]
        widens = index and isinstance(layer, Conv) and layer.size == layer.stride == 1
        feeds_depthwise = any(isinstance(one, Conv) and one.groups > 1 for one in after)
        if not (widens and x.channels > builder.maps[index - 1].channels and feeds_depthwise):
            levels[x.stride] = index
    return levels


def _add_neck(builder: Builder, levels: dict[int, int]) -> list[int]:
    """A top-down feature pyramid (Lin et al. 2017) like tfkd-micro's. Returns the heads' strides."""
    heads = [stride for stride in HEAD_STRIDES if stride in levels] or [max(levels)]
    wide = sum(layer.kernel.size for layer in builder.weights.values()) >= WIDE_NECK_WEIGHTS
    anchors = tuple((float(side * stride),) * 2 for stride in reversed(heads) for side in (2, 3))
    widths = {stride: min(max(4 * stride, 16), 64) * (2 if wide else 1) for stride in levels}

    def conv(x: FeatureMap, stride: int, size: int = 1) -> FeatureMap:
        return builder.append(Conv(widths[stride], size, 1, size // 2, 1, True, "relu"), x, widths[stride])

    x = None
    for stride in sorted((one for one in levels if one >= heads[-1]), reverse=True):
        lateral = builder.maps[levels[stride]]
        if x is None:
            x = conv(lateral, stride)
        else:
            x = x if x.channels == widths[stride] else conv(x, stride)
            above = builder.append(Upsample(x.stride // stride), x, stride=stride)
            x = builder.append(Shortcut(above.index), conv(lateral, stride))
        if stride in heads:
            x, first = conv(x, stride, 3), 2 * sorted(heads).index(stride)
            yolo = Yolo(anchors, (first, first + 1), 1, 2.0)
            builder.append(yolo, builder.append(Conv(yolo.filters), x, yolo.filters))
    return heads

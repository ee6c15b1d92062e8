"""Comparing the feature maps that two networks' heads read."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tfkd.darknet.network import Network, Shape
from tfkd.distillation.method import Lesson, Method
from tfkd.distillation.settings import Distillation
from tfkd.model.operations import Tensor
from tfkd.training.predictions import Grid


def feature_layers(network: Network) -> list[int]:
    return [index - 2 for index in network.yolos]  # a [yolo] follows its convolution, which follows the features


class FeatureMethod(Method):
    """Pairs each student head with the teacher head whose cells cover the most similar part of the image."""

    def __init__(self, settings: Distillation, student: Network, teacher: Sequence[Shape], **kwargs: Any) -> None:
        super().__init__(settings, student, teacher, **kwargs)
        self.partners, self.adapters = [], []
        for shape in (student.shapes[index] for index in feature_layers(student)):
            distances = [abs(math.log(other.width / shape.width)) for other in teacher]
            self.partners.append(distances.index(min(distances)))
            self.adapters.append(_adapter(shape.channels, teacher[self.partners[-1]].channels, settings.adapter))

    def feature_pairs(self, lesson: Lesson) -> Iterator[tuple[Grid, Tensor, Tensor]]:
        """For each student head, its grid, its adapted features and the teacher's on that grid."""
        heads = zip(lesson.student.grids, lesson.student_features, self.partners, self.adapters, strict=True)
        for grid, features, partner, adapter in heads:
            target = lesson.teacher_features[partner]
            if target.shape[1:3] != features.shape[1:3]:
                target = ops.image.resize(target, features.shape[1:3])
            adapted = adapter(features)
            if lesson.teacher is None:  # stored maps are zero where a window shows nothing that they cover
                adapted *= ops.cast(ops.any(ops.not_equal(target, 0), axis=-1, keepdims=True), adapted.dtype)
            shared = min(adapted.shape[-1], target.shape[-1])  # without an adapter, the widths can differ
            yield grid, adapted[..., :shared], target[..., :shared]


def _adapter(channels: int, teacher_channels: int, learned: bool) -> keras.layers.Layer:
    if not learned:
        return keras.layers.Identity()
    # Linear, because a ReLU could not match a leaky teacher's negative values.
    adapter = keras.layers.Conv2D(teacher_channels, 1, kernel_initializer="zeros")
    adapter.build((None, None, None, channels))
    limit = math.sqrt(6 / (channels + teacher_channels))  # Glorot's, drawn by NumPy to be the same on every backend
    adapter.kernel.assign(np.random.default_rng(0).uniform(-limit, limit, adapter.kernel.shape))
    return adapter


class Pkd(FeatureMethod):
    """Pearson-correlation distillation (Cao et al. 2022): half the mean squared error of standardised features."""

    terms = ("pkd",)

    def loss_terms(self, lesson: Lesson) -> dict[str, Tensor]:
        errors = [
            ops.mean(ops.square(_standardised(features) - _standardised(target))) / 2
            for _, features, target in self.feature_pairs(lesson)
        ]
        shared_by = len(errors) if lesson.teacher is None else 1  # every head learns the same stored map
        return {"pkd": self.settings.pkd_weight * sum(errors) / shared_by}


def _standardised(features: Tensor) -> Tensor:
    centred = features - ops.mean(features, axis=(0, 1, 2))
    return centred * ops.rsqrt(ops.mean(ops.square(centred), axis=(0, 1, 2)) + 1e-6)

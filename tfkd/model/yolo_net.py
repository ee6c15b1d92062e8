"""A Darknet model as a keras.Model."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import keras

from tfkd.darknet.cfg import format_cfg
from tfkd.darknet.initial import initial_weights
from tfkd.darknet.keras_file import model_of
from tfkd.darknet.manifest import version_2_fields
from tfkd.darknet.model import DarknetModel
from tfkd.darknet.network import IMAGE, Activation, Conv, Dinov2, Dropout, MaxPool, Route, Shortcut, Upsample
from tfkd.darknet.validation import require_freezable
from tfkd.model import operations
from tfkd.model.convolution import Convolution
from tfkd.model.dinov2 import shared_vit
from tfkd.model.operations import Tensor


@keras.saving.register_keras_serializable(package="tfkd")
class YoloNet(keras.Model):
    """Images [B, H, W, C] in 0..1 to raw heads, each [B, H / stride, W / stride, A·(5 + K)].

    It takes any size that its strides divide, so it can train on windows smaller than its frame. One with a
    [dinov2] layer also takes a pair of the images and that layer's features, and then need not run it.
    """

    def __init__(self, model: DarknetModel, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._source = replace(model, weights={})
        self.network = model.network
        self.classes = model.classes
        self.convolutions = {str(index): self.make_convolution(model, index) for index in model.network.convolutions}
        self.dropouts = {
            str(index): keras.layers.Dropout(layer.probability, seed=index)
            for index, layer in enumerate(model.network.layers)
            if isinstance(layer, Dropout)
        }
        if model.network.foundation:
            shared_vit(model.network.foundation)  # its variables cannot be made within a step
        self.built = True

    def call(self, images: Tensor, training: bool = False) -> list[Tensor]:
        if keras.tree.flatten(images)[0].shape[0] == 1:
            # TensorFlow 2.22 gives a batch of one to oneDNN's reference kernel, which is a hundred times slower.
            twice = keras.tree.map_structure(lambda one: keras.ops.repeat(one, 2, axis=0), images)
            return [head[:1] for head in self.call(twice, training)]
        outputs = self.layer_outputs(images, training)
        return [outputs[index] for index in self.network.yolos]

    def layer_outputs(self, images: Tensor, training: bool = False) -> dict[int, Tensor]:
        images, features = images if isinstance(images, tuple | list) else (images, None)
        outputs = {IMAGE: images}
        for index, layer in enumerate(self.network.layers):
            if isinstance(layer, Dinov2):
                outputs[index] = keras.ops.cast(shared_vit(layer)(images) if features is None else features, "float32")
            else:
                outputs[index] = self._apply(index, [outputs[one] for one in self.network.inputs_of(index)], training)
        return outputs

    def freeze(self, layers: int) -> None:
        """The first `layers` keep their weights and their batch norm's statistics, and need no gradient."""
        require_freezable(self.network, layers)
        for index, layer in self.convolutions.items():
            if int(index) < layers:
                layer.trainable = False

    def use_mixed_precision(self) -> None:
        """Computes in bfloat16, which needs no loss scaling. The heads stay in float32, for the boxes' sake."""
        for index, layer in self.convolutions.items():
            if int(index) + 1 not in self.network.yolos:
                for one in layer._flatten_layers():
                    one.dtype_policy = "mixed_bfloat16"

    def to_darknet(self) -> DarknetModel:
        weights = {int(index): layer.to_darknet() for index, layer in self.convolutions.items()}
        return replace(self._source, weights=weights, ranges=None)

    def _apply(self, index: int, inputs: list[Tensor], training: bool) -> Tensor:
        match layer := self.network.layers[index]:
            case Conv():
                return self.activate(
                    self.convolutions[str(index)](inputs[0], training=training), layer.activation, index
                )
            case Shortcut():
                return self.activate(operations.add_shared_channels(*inputs), layer.activation, index)
            case MaxPool():
                return operations.max_pool(inputs[0], layer, self.floor(index))
            case Upsample():
                return self.upsample(inputs[0], layer.stride)
            case Route():
                return operations.route(inputs, layer)
            case Dropout():
                return self.dropouts[str(index)](inputs[0], training=training)
        return inputs[0]

    # The quantized network overrides these four.

    def make_convolution(self, model: DarknetModel, index: int) -> Convolution:
        return Convolution(model.network.convolutions[index], model.weights[index], name=f"conv_{index}")

    def activate(self, x: Tensor, activation: Activation, index: int) -> Tensor:
        return operations.ACTIVATIONS[activation](x)

    def upsample(self, x: Tensor, stride: int) -> Tensor:
        return operations.upsample(x, stride)

    def floor(self, index: int) -> float:
        return float("-inf")

    def get_config(self) -> dict[str, Any]:
        source = self._source
        fields = {
            "name": self.name,
            "cfg": format_cfg(source.network),
            "classes": list(source.classes),
            "score_threshold": float(source.score_threshold),
            "ranges": source.ranges and [[index, *map(float, limits)] for index, limits in source.ranges.items()],
        }
        added = version_2_fields(source)
        # Nested, so that a tfkd which knows no versions here fails rather than dropping what was added.
        return {"format_version": 2, "model": fields | added} if added else fields

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> YoloNet:
        model = model_of(config, "the .keras file")
        weights = initial_weights(model.network, seed=0)  # Keras then loads the saved values over these
        return cls(replace(model, weights=weights), name=config.get("model", config)["name"])

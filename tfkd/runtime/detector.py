"""An image in, detections out, whatever runs the network."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Protocol

import numpy as np

from tfkd.runtime.decode import HeadOutput, decode
from tfkd.runtime.detections import Detections
from tfkd.runtime.interpreter import TfliteNetwork
from tfkd.runtime.nms import DEFAULT_IOU, areas, nms
from tfkd.runtime.resize import Placement, prepare
from tfkd.runtime.spec import DetectorSpec

Forward = Callable[[np.ndarray], Sequence[HeadOutput]]  # uint8 [H, W, C] to one [H, W, A·(5 + K)] per head


class Detects(Protocol):
    """A Detector, or a wrapper around one."""

    @property
    def spec(self) -> DetectorSpec: ...

    def __call__(self, image: np.ndarray, score: float | None = None, iou: float = DEFAULT_IOU) -> Detections: ...


@dataclass(frozen=True)
class Detector:
    spec: DetectorSpec
    forward: Forward

    def __call__(self, image: np.ndarray, score: float | None = None, iou: float = DEFAULT_IOU) -> Detections:
        """What is in a grey or RGB image of uint8, in its own pixels. `score` defaults to the model's threshold."""
        pixels, placement = prepare(as_image(image), self.spec)
        candidates = decode(self.forward(pixels), self.spec, self.spec.score_threshold if score is None else score)
        return in_source(nms(candidates, iou), placement)


def as_image(image: np.ndarray) -> np.ndarray:
    """The pixels as [H, W, 1 or 3]. A Pillow image and a grey [H, W] are welcome too."""
    given = np.asarray(image)
    pixels = given[..., None] if given.ndim == 2 else given
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] not in (1, 3) or not pixels.size:
        raise ValueError(f"Expected uint8 pixels [H, W, 1 or 3]; received {given.dtype} {list(given.shape)}.")
    return pixels


def in_source(found: Detections, placement: Placement) -> Detections:
    """Boxes move from the network's input to the source image; those that lie wholly outside it go."""
    boxes = placement.to_source(found.boxes)
    inside = areas(boxes) > 0
    return Detections(boxes.compress(inside, axis=0), found.scores[inside], found.class_ids[inside])


def load_detector(path: str | Path, device: str | None = None, threads: int = 1) -> Detector:
    """A .tflite written by tfkd. One compiled for the Edge TPU runs on `device`, or on the first that is found."""
    network = TfliteNetwork(Path(path), device, threads)
    return Detector(network.spec, network)

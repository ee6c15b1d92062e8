"""The frame that training images are rendered for, and the window of it that a step sees."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tfkd.darknet.network import Network
from tfkd.data.dataset import Sample
from tfkd.data.sizes import box_sizes
from tfkd.runtime.resize import Placement

MIN_WINDOW_SIDE = 96  # pixels of the trained network's input; less shows too little context
OBJECTS_PER_WINDOW_SIDE = 2.2  # measured on the larger objects
_fit = lru_cache(Placement.fit)  # a step asks a hundred times, and images have few sizes


@dataclass(frozen=True)
class Frame:
    width: int
    height: int
    channels: int
    letterbox: bool

    @classmethod
    def shared_by(cls, trained: Network, *others: Network) -> Frame:
        """Has as many pixels and channels as any of the networks takes."""
        networks = (trained, *others)
        return cls(
            max(network.width for network in networks),
            max(network.height for network in networks),
            max(network.channels for network in networks),
            trained.letterbox,
        )

    def fit(self, width: int, height: int) -> Placement:
        return _fit(width, height, self.width, self.height, "letterbox" if self.letterbox else "stretch")


def coarsest_stride(network: Network) -> int:
    return max(network.stride_of(index) for index in range(len(network.layers)))


def window_size(network: Network, samples: Sequence[Sample], share: float | None) -> tuple[int, int]:
    """The part of its input that a network trains on.

    Small objects need little context, and a small window gives more steps for the same work.
    """
    if share is None:
        share = min(1.0, _least_side(network, samples) / min(network.width, network.height))
    stride = coarsest_stride(network)
    width, height = (stride * max(1, round(share * side / stride)) for side in (network.width, network.height))
    return width, height


def _least_side(network: Network, samples: Sequence[Sample]) -> float:
    sides = box_sizes(samples, network.width, network.height, network.letterbox).max(axis=1, initial=0)
    if not len(sides):
        return math.inf
    class_ids = np.concatenate([sample.class_ids[~sample.crowd] for sample in samples])
    # A rare class of large objects must be seen whole too.
    largest_class = max(np.percentile(sides[class_ids == one], 95) for one in np.unique(class_ids))
    return float(max(MIN_WINDOW_SIDE, OBJECTS_PER_WINDOW_SIDE * np.percentile(sides, 95), 1.2 * largest_class))

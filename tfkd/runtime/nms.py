"""Greedy non-maximum suppression within each class."""

from __future__ import annotations

import numpy as np

from tfkd.runtime.detections import Detections

DEFAULT_IOU = 0.45
MAX_DETECTIONS = 300
_READ, _BLOCK = 512, 64  # candidates held against those that stayed, and against each other, at once


def nms(candidates: Detections, iou: float = DEFAULT_IOU, limit: int = MAX_DETECTIONS) -> Detections:
    """Best first: each candidate stays unless one that stayed, of its class, overlaps it by more than `iou`."""
    order = (-candidates.scores).argsort(kind="stable")
    boxes = candidates.boxes
    table = np.empty((6, len(boxes)), np.promote_types(boxes.dtype, np.float32))
    table[:4], table[4], table[5] = boxes.T, areas(boxes), candidates.class_ids
    kept, winners, waiting, unread = order[:0], order[:0], order[:0], order
    while len(kept) < limit and len(waiting) + len(unread):
        if not len(waiting):  # a low threshold gives thousands, of which the limit needs only the first
            winners, waiting, unread = kept, unread[:_READ], unread[_READ:]
        if len(winners):
            waiting = waiting[~_clashes(table.take(winners, axis=1), table.take(waiting, axis=1), iou).any(axis=0)]
        block, waiting = waiting[:_BLOCK], waiting[_BLOCK:]
        rivals = table.take(block, axis=1)
        winners = block[_survivors(_clashes(rivals, rivals, iou))]
        kept = np.concatenate([kept, winners])
    return candidates[kept[:limit]]


def areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The areas [N, M] that boxes [N, 4] share with boxes [M, 4]."""
    a, b = first.T[:, :, None], np.ascontiguousarray(second.T)
    width = np.minimum(a[2], b[2]) - np.maximum(a[0], b[0])
    height = np.minimum(a[3], b[3]) - np.maximum(a[1], b[1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def _clashes(first: np.ndarray, second: np.ndarray, iou: float) -> np.ndarray:
    """[N, M], of tables [6, N] and [6, M] whose rows are the corners, the area and the class."""
    a, b = first[:, :, None], second[:, None]
    sides = np.minimum(a[2:4], b[2:4]) - np.maximum(a[0:2], b[0:2])
    shared = np.maximum(sides[0], 0) * sides[1]  # a negative one clashes no more than 0 would
    return (shared > iou * (a[4] + b[4] - shared)) & (a[5] == b[5])


def _survivors(clashes: np.ndarray) -> list[int]:
    """The greedy result. Each row becomes the bits of one integer, so that only survivors cost a turn of the loop."""
    rows = np.packbits(clashes, axis=1, bitorder="little")
    content, size = rows.tobytes(), rows.shape[1]
    alive, survivors = (1 << len(clashes)) - 1, []
    while alive:
        survivors.append(best := (alive & -alive).bit_length() - 1)
        alive &= ~(1 << best | int.from_bytes(content[best * size : (best + 1) * size], "little"))
    return survivors

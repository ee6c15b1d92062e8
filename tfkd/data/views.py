"""Views of labelled images, and the ways to cut, blend and stitch them. Boxes follow their pixels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from tfkd.data.augmentation import MIN_VISIBILITY
from tfkd.runtime.resize import LETTERBOX_GREY, Placement


@dataclass(frozen=True, eq=False)
class View:
    image: np.ndarray  # [H, W, C] uint8
    boxes: np.ndarray  # [N, 4] pixels
    class_ids: np.ndarray  # [N]
    weights: np.ndarray  # [N] how much of each object shows through a blend

    def keeping(self, rows: np.ndarray) -> View:
        return View(self.image, self.boxes[rows], self.class_ids[rows], self.weights[rows])


def cut(view: View, placement: Placement, width: int, height: int) -> View:
    """What shows of a view that is resized and placed on a canvas.

    Whole source pixels are resized, which is fast, and which the runtime's resize equals to within a grey level.
    """
    columns, source_columns, across, left = _span(placement.left, placement.width, view.image.shape[1], width)
    rows, source_rows, down, top = _span(placement.top, placement.height, view.image.shape[0], height)
    wide, high = columns.stop - columns.start, rows.stop - rows.start
    canvas = shown = cv2.resize(view.image[source_rows, source_columns], (wide, high)).reshape(high, wide, -1)
    if (wide, high) != (width, height):
        canvas = np.full((height, width, view.image.shape[2]), LETTERBOX_GREY, np.uint8)
        canvas[rows, columns] = shown
    scale, offset, limit = np.array([(across, down) * 2, (left, top) * 2, (width, height) * 2], np.float32)
    whole = view.boxes * scale + offset
    visible = np.minimum(np.maximum(whole, 0), limit)
    # An object larger than the canvas is in view when it fills enough of that.
    kept = (_areas(visible) > MIN_VISIBILITY * np.minimum(_areas(whole), width * height)).nonzero()[0]
    return View(canvas, visible.take(kept, axis=0), view.class_ids[kept], view.weights[kept])


def mirror(view: View) -> View:
    boxes = view.boxes.copy()
    boxes[:, ::2] = view.image.shape[1] - view.boxes[:, 2::-2]
    return View(cv2.flip(view.image, 1).reshape(view.image.shape), boxes, view.class_ids, view.weights)


def mix(first: View, second: View, share: float) -> View:
    """Mixup: `share` of the first view, and the rest of the second."""
    image = np.rint(share * first.image.astype(np.float32) + (1 - share) * second.image.astype(np.float32))
    parts = [replace(first, weights=first.weights * share), replace(second, weights=second.weights * (1 - share))]
    return _with_all_boxes(image.astype(np.uint8), parts)


def splice(rows: Sequence[Sequence[View]]) -> View:
    """Rows of views side by side, stitched into one."""
    moved, top = [], 0
    for row in rows:
        left = 0
        for view in row:
            boxes = view.boxes + np.array([left, top] * 2, np.float32)
            moved.append(View(view.image, boxes, view.class_ids, view.weights))
            left += view.image.shape[1]
        top += row[0].image.shape[0]
    return _with_all_boxes(np.concatenate([np.concatenate([one.image for one in row], axis=1) for row in rows]), moved)


def _span(start: int, length: int, source_length: int, canvas_length: int) -> tuple[slice, slice, float, float]:
    """Along one axis: the canvas's pixels, the source's pixels that fill them, and the scale and offset between."""
    low, high = max(start, 0), min(start + length, canvas_length)
    first = min(round((low - start) * source_length / length), source_length - 1)
    last = max(round((high - start) * source_length / length), first + 1)
    scale = (high - low) / (last - first)
    return slice(low, high), slice(first, last), scale, low - first * scale


def _with_all_boxes(image: np.ndarray, views: Sequence[View]) -> View:
    return View(
        image,
        np.concatenate([view.boxes for view in views]),
        np.concatenate([view.class_ids for view in views]),
        np.concatenate([view.weights for view in views]),
    )


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])

import numpy as np
import pytest

from tfkd.distillation.model_labels import seen_both_ways
from tfkd.runtime.detections import Detections
from tfkd.runtime.spec import DetectorSpec

IMAGE = np.tile(np.arange(100, dtype=np.uint8), (50, 1))[..., None]  # dark on the left


class Scripted:
    """Rows of (box, score, class) for the image, and others for its mirror image."""

    spec = DetectorSpec(("a", "b"), 100, 50, 1, "stretch", (), score_threshold=0.4)

    def __init__(self, direct, mirrored):
        self.rows = {0: direct, 99: mirrored}

    def __call__(self, image, score):
        rows = [row for row in self.rows[image[0, 0, 0]] if row[1] >= score]
        boxes, scores, class_ids = zip(*rows, strict=True) if rows else ((), (), ())
        return Detections(np.float32(boxes).reshape(-1, 4), np.float32(scores), np.int64(class_ids))


def test_an_object_seen_both_ways_gets_the_mean_score_and_the_weighted_box():
    found = seen_both_ways(Scripted([([10, 5, 30, 25], 0.9, 1)], [([66, 5, 86, 29], 0.3, 1)]), IMAGE)
    assert found.boxes.tolist() == [
        pytest.approx([11, 5, 31, 26])
    ]  # three parts of the first to one of [14, 5, 34, 29]
    assert (found.scores.tolist(), found.class_ids.tolist()) == ([pytest.approx(0.6)], [1])


@pytest.mark.parametrize(
    "mirrored", [[], [([70, 5, 90, 25], 0.7, 0)], [([10, 5, 30, 25], 0.7, 1)]], ids=["missed", "class", "place"]
)
def test_what_only_one_view_sees_needs_twice_the_threshold(mirrored):
    box = [10, 5, 30, 25]
    assert len(seen_both_ways(Scripted([(box, 0.7, 1)], mirrored), IMAGE)) == 0
    assert seen_both_ways(Scripted([(box, 0.9, 1)], mirrored), IMAGE).boxes.tolist() == [pytest.approx(box)]


def test_an_empty_image_gets_no_labels():
    assert len(seen_both_ways(Scripted([], []), IMAGE)) == 0

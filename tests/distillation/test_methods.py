"""Each method on a head of 4×4 cells of 8 pixels with two classes, against values worked out by hand or in NumPy."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tiny import labels_for, tiny_model
from tfkd.darknet.adapt import with_heads
from tfkd.darknet.cfg import read_cfg
from tfkd.distillation.distiller import METHODS
from tfkd.distillation.features import feature_layers
from tfkd.distillation.imitation import imitation_mask
from tfkd.distillation.method import Lesson
from tfkd.distillation.settings import Distillation
from tfkd.distillation.soft_targets import confidence
from tfkd.runtime.spec import Head
from tfkd.training.predictions import Grid, decode

HEAD = Head(8, ((8.0, 8.0),))
LN2 = math.log(2)
NETWORK = tiny_model().network  # its head reads 16 channels


def teacher_head(cells):
    """{(row, column): (objectness, class, width)}, and background elsewhere."""
    raw = np.zeros((1, 4, 4, 7), np.float32)
    raw[..., 4] = -30
    for (row, column), (objectness, class_id, width) in cells.items():
        raw[0, row, column, 2] = math.log(width / 8)
        raw[0, row, column, 4] = math.log(objectness / (1 - objectness))
        raw[0, row, column, 5:] = np.where(np.arange(2) == class_id, 30, -30)
    return decode([raw], [HEAD])


def lesson(cells, labels=None, features=None, teacher_features=None):
    """The student gives every probability as a half, and every box as its cell."""
    student = decode([np.zeros((1, 4, 4, 7), np.float32)], [HEAD])
    return Lesson(student, teacher_head(cells), [features], [teacher_features], labels or labels_for([]), "squared")


def losses(name, case, **settings):
    method = METHODS[name](Distillation(**settings), NETWORK, [NETWORK.shapes[i] for i in feature_layers(NETWORK)])
    return [float(value) for value in method.loss_terms(case).values()]


TWO = {(1, 1): (0.9, 0, 32), (3, 3): (0.4, 1, 8)}
BOX_ERROR = 5 * (math.sqrt(32 / 32) - math.sqrt(8 / 32)) ** 2  # of the first; the second box is the student's own
BACKGROUND = 0.5 * 0.25


def test_objectness_scales_the_class_and_box_terms_by_the_teachers_confidence():
    objectness, classes, box = losses("objectness", lesson(TWO), weight=2)
    total = 0.9 + 0.4
    assert classes == pytest.approx(2 * (0.9 * 0.5 + 0.4 * 0.5) / total, rel=1e-4)
    assert box == pytest.approx(2 * 0.9 * BOX_ERROR / total, rel=1e-4)
    assert objectness == pytest.approx(2 * (0.95 * 0.4**2 + 0.7 * 0.1**2 + 14 * BACKGROUND) / total, rel=1e-4)


def test_predictions_below_the_threshold_teach_nothing():
    _, classes, box = losses("objectness", lesson(TWO), objectness_threshold=0.5)
    assert (classes, box) == pytest.approx((0.9 * 0.5, 0.9 * BOX_ERROR), rel=1e-4)


def test_a_teacher_that_sees_nothing_does_not_outweigh_many_labels():
    assert losses("objectness", replace(lesson({}), labelled_slots=40.0))[0] == pytest.approx(16 * BACKGROUND / 10)


def test_iou_passes_on_only_what_a_true_box_confirms():
    truth = labels_for([(0.75, 0.75, 1, 1, 1)])
    assert losses("iou", lesson(TWO, truth))[1:] == pytest.approx([0.4 * 0.5, 0], abs=1e-5)
    assert losses("iou", lesson(TWO, labels_for([])))[1:] == [0, 0]


def test_fm_nms_keeps_the_most_confident_of_each_class_in_a_block():
    teacher = teacher_head({(1, 1): (0.9, 0, 8), (2, 2): (0.8, 0, 8), (1, 2): (0.7, 1, 8), (3, 0): (0.6, 0, 8)})
    kept = np.reshape(confidence(teacher, fm_nms=True), (4, 4))
    assert {tuple(cell) for cell in np.argwhere(kept > 0.01)} == {(1, 1), (1, 2), (3, 0)}


def test_a_finer_teacher_with_other_anchors_teaches_the_right_slot():
    raw = np.full((1, 8, 8, 7), -30, np.float32)
    raw[0, 5, 2] = 0, 0, math.log(8 / 3), math.log(8 / 5), 30, 30, -30  # an 8×8 box with its centre at (10, 22)
    case = replace(lesson({}), teacher=decode([raw], [Head(4, ((3.0, 5.0),))]))
    assert losses("objectness", case)[2] == pytest.approx(5 * 2 * (2 / 32) ** 2, rel=1e-3)  # cell (2, 1) says (12, 20)


@given(st.integers(0, 10_000), st.sampled_from([0.3, 0.5, 0.9]))
def test_the_imitation_mask_equals_a_loop_over_every_anchor(seed, psi):
    random, anchors = np.random.default_rng(seed), ((6.0, 9.0), (15.0, 11.0))
    corners = random.uniform(0, 24, (3, 2))
    boxes = np.float32(np.hstack([corners, corners + random.uniform(2, 16, (3, 2))]))
    expected = np.zeros((4, 5), bool)
    for x1, y1, x2, y2 in boxes[:2]:
        overlaps = np.zeros((4, 5, 2))
        for row, column, anchor in np.ndindex(4, 5, 2):
            (x, y), (width, height) = (8 * column + 4, 8 * row + 4), anchors[anchor]
            across = max(0, min(x2, x + width / 2) - max(x1, x - width / 2))
            shared = across * max(0, min(y2, y + height / 2) - max(y1, y - height / 2))
            overlaps[row, column, anchor] = shared / ((x2 - x1) * (y2 - y1) + width * height - shared)
        expected |= (overlaps > psi * overlaps.max()).any(axis=2)
    mask = imitation_mask(Grid(Head(8, anchors), 4, 5), boxes[None], np.array([[True, True, False]]), psi)
    np.testing.assert_array_equal(mask[0], expected)


@pytest.fixture
def features():
    return np.random.default_rng(0).normal(1, 2, (2, 1, 4, 4, 16)).astype(np.float32)


def test_imitation_averages_over_the_masked_cells(features):
    ours, theirs = features
    distance = ((ours - theirs) ** 2).sum(axis=-1)[0] / (theirs**2).sum(axis=-1).mean()
    case, plain = (
        lesson({}, labels_for([(0.25, 0.25, 0.5, 0.5, 0)]), ours, theirs),
        {"adapter": False, "imitation_weight": 3},
    )
    assert losses("imitation", case, **plain) == pytest.approx([3 * distance[1, 1] / 2], rel=1e-4)
    assert losses("imitation", case, psi=0, **plain) == pytest.approx([3 * distance.mean() / 2], rel=1e-4)
    assert losses("imitation", lesson({}, None, ours, theirs), **plain) == [0]


def test_pkd_is_one_minus_pearsons_correlation(features):
    ours, theirs = features
    correlations = [np.corrcoef(ours[..., c].ravel(), theirs[..., c].ravel())[0, 1] for c in range(16)]
    value = losses("pkd", lesson({}, None, ours, 50 * theirs + 7), adapter=False, pkd_weight=6)
    assert value == pytest.approx([6 * (1 - np.mean(correlations))], rel=1e-4)


def test_heads_share_the_weight_of_a_stored_map(features):
    ours, theirs = features
    network = with_heads(read_cfg("tfkd-micro"), [8, 16])
    method = METHODS["pkd"](Distillation(adapter=False), network, [NETWORK.shapes[2]])
    student = decode([np.zeros((1, 4, 4, 7), np.float32)] * 2, [HEAD] * 2)
    live = Lesson(student, teacher_head({}), [ours] * 2, [theirs], labels_for([]), "squared")
    (one,) = losses("pkd", lesson({}, None, ours, theirs), adapter=False)
    assert float(method.loss_terms(live)["pkd"]) == pytest.approx(2 * one)
    assert float(method.loss_terms(replace(live, teacher=None))["pkd"]) == pytest.approx(one)


def test_without_an_adapter_the_channels_that_both_have_are_compared(features):
    ours, extra = features
    case = lesson({}, None, ours, np.concatenate([ours, extra], axis=-1))
    assert losses("pkd", case, adapter=False) == pytest.approx([0], abs=1e-6)


def test_the_default_methods_suit_the_student():
    def chosen(new_student, **settings):
        return Distillation(**settings).with_methods_chosen(new_student).methods

    assert chosen(True) == ("pkd",)
    assert chosen(False) == ("objectness",)
    assert chosen(True, methods=["iou"]) == ("iou",)

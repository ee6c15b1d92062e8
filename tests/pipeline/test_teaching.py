"""Who teaches, and what becomes of a teacher's detections."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tfkd
from tests.evaluation.builders import detections, sample
from tests.pipeline.test_request import photos
from tests.tiny import tiny_model
from tfkd.darknet.folder import load_model
from tfkd.data.batches import Batches
from tfkd.data.dataset import Dataset
from tfkd.data.unlabelled import as_samples
from tfkd.distillation.model_labels import only_sure, pseudo_labelled
from tfkd.errors import UserError
from tfkd.evaluation.result import ClassScores
from tfkd.export.targets import load_target
from tfkd.model import dinov2 as backbone
from tfkd.pipeline import footage
from tfkd.pipeline.backend import Hardware
from tfkd.pipeline.inputs import Inputs
from tfkd.pipeline.job import Job, Terminal
from tfkd.pipeline.new_model import foundation_size
from tfkd.pipeline.plan import Plan
from tfkd.pipeline.plan.teaching import decide, default_layer, foundation_seconds, require_able
from tfkd.pipeline.recipe import Recipe, load_recipe
from tfkd.pipeline.request import Request
from tfkd.pipeline.run import _with_distilling_settled
from tfkd.pipeline.stages import teach
from tfkd.pipeline.store import Outcome, StageRecord
from tfkd.report.schema import Scores
from tfkd.teachers.teacher import Teacher

STUDENT = tiny_model(("red",), size=(192, 192))
GPU = Hardware(accelerated=True)
SURE, FAINT, BESIDE, DOUBTFUL, NOISE = (
    [2, 2, 10, 10],
    [20, 2, 28, 10],
    [3, 3, 12, 12],
    [2, 20, 10, 28],
    [20, 20, 28, 28],
)


class Boxes(Teacher):
    """Gives the same boxes for any image."""

    classes, score_threshold = ("red",), 0.6

    def __init__(self, name):
        self.name, self.calls = str(name), 0

    @property
    def fingerprint(self):
        return self.name

    def at(self, score_threshold):
        return self

    def start(self):
        def detect(image, score, iou):
            self.calls += 1
            found = detections([SURE, FAINT, BESIDE, DOUBTFUL, NOISE], [0.9, 0.45, 0.36, 0.21, 0.19], [0] * 5)
            return found[found.scores >= score]

        return detect


def labelled(side, count=100, unlabelled=0):
    images = tuple(replace(sample([[0, 0, side, side]]), width=384, height=384) for _ in range(count + unlabelled))
    return Inputs(Dataset(Path(), "voc", ("red",), {"train": images[:count]}), images[count:])


@pytest.mark.parametrize(
    ("inputs", "changes", "hardware", "teacher", "features", "why"),
    [
        (labelled(20), {}, Hardware(), None, 0, "objects this small"),
        (labelled(20), {}, GPU, None, 0, "objects this small"),
        (labelled(20, 40, 500), {"distill": True}, Hardware(), "tfkd-dinov2", 0, "label the 500 unlabelled"),
        (labelled(200, 40, 500), {"distill": True}, Hardware(), "tfkd-dinov2", 40, "learns DINOv2's features"),
        (labelled(200), {"distill": True}, Hardware(), "tfkd-teacher", 0, "as asked"),
        (labelled(20), {"distill": True, "teacher.network": "tfkd-dinov2"}, Hardware(), "tfkd-dinov2", 100, "features"),
        (labelled(200), {"minutes": 10}, Hardware(), None, 100, "no footage to label"),
        (labelled(200, 3000), {"minutes": 2}, Hardware(), None, 0, "too few"),
        (labelled(200), {}, GPU, "tfkd-dinov2", 100, "a GPU"),
        (labelled(200), {"distill": False}, GPU, None, 0, "as asked"),
        (labelled(20), {"distill": True}, Hardware(), "tfkd-teacher", 0, "as asked"),
        (labelled(200), {"distill": True, "distillation.methods": ["iou"]}, Hardware(), "tfkd-teacher", 0, "as asked"),
    ],
)
def test_run_decides_by_the_labels_footage_minutes_and_hardware(inputs, changes, hardware, teacher, features, why):
    decision = decide(Recipe().changed(changes), inputs, STUDENT, None, hardware)
    assert (decision.new_teacher, decision.feature_images) == (teacher, features) and why in decision.reason


@pytest.mark.parametrize("given", [None, Boxes("")])
def test_features_take_their_share_of_the_minutes_and_no_more(given):
    recipe, inputs = Recipe().changed({"minutes": 10, "distill": True}), labelled(200, 60 if given else 9000, 9000)
    seconds = foundation_seconds(default_layer(), foundation_size(inputs.train), Hardware())
    assert decide(recipe, inputs, STUDENT, given, Hardware()).feature_images * seconds == pytest.approx(120, abs=1)


def test_epochs_alone_ask_for_no_teacher(tmp_path):
    def settled(changes):
        return _with_distilling_settled(Request(tmp_path, recipe=Recipe().changed(changes))).distill

    assert settled({"teacher.epochs": 3}) is None and settled({"teacher.steps": 3}) is True


def test_another_threshold_finds_the_detections_stored(flight, tmp_path):
    teacher = Boxes(tmp_path)
    for teacher.score_threshold, labels in ((0.6, 2), (0.9, 1)):
        assert [np.sum(~one.crowd) for one in pseudo_labelled(teacher, ["red"], flight, False)] == [labels] * 8
    assert teacher.calls == 8


def test_offline_the_built_in_teacher_takes_over(monkeypatch, tmp_path):
    def offline(*_, **__):
        raise OSError

    monkeypatch.delenv("TFKD_DINOV2", raising=False)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    notes, recipe = [], Recipe().changed({"distill": True, "teacher.network": "tfkd-dinov2"})
    job = Job(tmp_path, labelled(200, 40, 500), recipe, Terminal(notes.append), None, None)
    decision, went_without = teach._decided(job, Plan(None, STUDENT))
    assert (decision.new_teacher, decision.feature_images, went_without) == ("tfkd-teacher", 0, True)
    assert "could not be downloaded" in notes[0] and "set TFKD_DINOV2" in notes[0]


def test_a_teacher_of_boxes_needs_footage():
    require_able(Boxes(""), Recipe(), has_footage=True)
    with pytest.raises(UserError, match="--unlabeled"):
        require_able(Boxes(""), Recipe(), has_footage=False)
    with pytest.raises(UserError, match="raw heads"):
        require_able(Boxes(""), Recipe().changed({"distillation.methods": ["iou"]}), has_footage=True)


@pytest.fixture
def flight(tmp_path):
    return as_samples(sorted(photos(tmp_path / "flight", 8, 0).iterdir()), tmp_path)[0]


def test_pseudo_labels_count_by_their_scores_and_doubtful_ones_are_ignored(flight, tmp_path):
    (one,) = pseudo_labelled(Boxes(tmp_path), ["red"], flight[:1], mirror=False)
    assert one.boxes.tolist() == [SURE, FAINT, DOUBTFUL] and one.crowd.tolist() == [False, False, True]
    assert only_sure(one).boxes.tolist() == [SURE]
    _, labels = Batches([], STUDENT.network, 16, model_labelled=[one]).batch(0)
    assert np.unique(labels["weights"]) == pytest.approx([0, 0.75, 1]) and (labels["classes"] == -1).any()


def test_labelling_stops_in_time_and_a_resumed_run_stops_there_too(flight, tmp_path, monkeypatch):
    monkeypatch.setattr(footage, "FEWEST_LABELLED", 3)
    teacher, recipe = Boxes(tmp_path), Recipe().changed({"minutes": 1, "distillation.both_ways": False})
    job = Job(tmp_path, Inputs(None, flight), recipe, Terminal(lambda _: None), None, None)
    for seconds_each in (4, 0):  # it has 18
        monkeypatch.setattr(footage.time, "monotonic", lambda each=seconds_each: each * teacher.calls)
        done = footage.with_footage_labelled(job, teacher, ["red"])
        assert len(done.inputs.pseudo_labelled) == done.recipe.distillation.footage_images == teacher.calls == 5


@pytest.mark.parametrize(("alone", "images", "followed"), [(0.4, 500, True), (0.6, 500, False), (0.6, 7, True)])
def test_a_teacher_below_the_student_is_not_followed(flight, tmp_path, monkeypatch, alone, images, followed):
    def record(map50):
        red = ClassScores(images, map50, 0, 0, 0, 0, 0)
        rest = dict.fromkeys(("map", "voc_map", "precision", "recall", "f1"), 0)
        return StageRecord(val=Scores(map50=map50, images=images, per_class={"red": red}, **rest))

    monkeypatch.setattr(teach, "score_teacher", lambda job, teacher: (teacher, record(0.5)))
    monkeypatch.setattr(teach.Trial, "run", lambda self, model: Outcome(model, record(alone)))
    recipe = Recipe().changed({"distill": True, "student.steps": 1900, "distillation.both_ways": False})
    job = Job(tmp_path, replace(labelled(20), unlabelled=flight), recipe, Terminal(lambda _: None), None, None)
    taught = teach.prepare_teacher(job, Plan(load_target("cpu"), STUDENT, Boxes(tmp_path)))
    assert (taught.teacher is not None, taught.record.followed) == (followed, followed)
    assert len(taught.job.inputs.pseudo_labelled) == 8 * followed and taught.job.recipe.trial.steps == 100
    assert taught.record.boxes == ({"red": 16} if followed else {})


@pytest.mark.parametrize(
    ("changes", "steps"), [({}, 20), ({"qat.steps": 90}, 90), ({"qat.epochs": 2}, None), ({"distill": False}, None)]
)
def test_qat_is_brief_after_dinov2s_features(tmp_path, monkeypatch, changes, steps):
    monkeypatch.setattr(teach, "dinov2_file", lambda: None)
    job = Job(tmp_path, labelled(200), Recipe().changed(changes), Terminal(lambda _: None), None, None)
    assert teach.prepare_teacher(job, Plan(load_target("cpu"), STUDENT)).job.recipe.qat.steps == steps


def test_dinov2_learns_from_the_labels_labels_the_footage_and_is_not_asked_twice(
    dinov2, scenes, recipe, tmp_path, monkeypatch
):
    data = tfkd.read_dataset(scenes)
    flight = next(iter(data.split("test"))).path.parent
    data = replace(data, splits={"train": data.split("train")[:24], "val": data.split("val")[:8]})
    changes = {"teacher": {"size": (256, 192), "steps": 120, "batch_size": 8, "views": 24}}
    changes |= {"distillation": {"feature_images": 48, "both_ways": False}, "trial": {"steps": 1}, "pruning": {}}
    asked = load_recipe(recipe).changed(changes)
    report = tfkd.run(data, unlabeled=flight, recipe=asked, out=tmp_path / "run")
    teaching = json.loads((tmp_path / "run/report.json").read_text())["teaching"]
    assert teaching["val"]["map50"] > 0.5 and teaching["labelled_images"] > 12 and report.evaluation.map50 > 0.4
    history = report.stages[1].history
    assert history[-1].losses["pkd"] < 0.9 * history[0].losses["pkd"]
    assert "What it labelled" in (tmp_path / "run/report.html").read_text()

    teacher = tmp_path / "run/teacher"
    assert load_model(teacher).network.foundation
    assert tfkd.evaluate(teacher, data).map50 == pytest.approx(teaching["val"]["map50"], abs=0.01)
    monkeypatch.delattr(backbone.VisionTransformer, "features")
    short = asked.changed({"student.steps": 1})
    with pytest.warns(tfkd.api.ProblemWarning):
        tfkd.distill(short.student.network, data, teacher=teacher, unlabeled=flight, recipe=short, out=tmp_path / "b")

"""The files in tflite/models keep the promises of their card."""

import re
import zipfile

import pytest

from tests.conftest import ROOT
from tfkd.darknet.adapt import with_classes, with_heads, with_input
from tfkd.darknet.cfg import read_cfg
from tfkd.darknet.costs import count_macs
from tfkd.darknet.folder import load_model
from tfkd.data.read import read_dataset
from tfkd.evaluation.evaluate import evaluate
from tfkd.export.check import check
from tfkd.export.targets import load_target
from tfkd.model.detector import float_detector
from tfkd.pipeline.recipe import load_recipe
from tfkd.runtime.detector import load_detector

MODELS = ROOT / "tflite/models"
CLASSES = ("Person", "Car", "Bicycle")
NAMES = ("stm32h743", "fast", "coral")


def on_card(row, name):
    cells = re.search(rf"(?m)^\| {row} \|(.*)\|$", (MODELS / "README.md").read_text())[1].split("|")
    return float(cells[NAMES.index(name)].strip(" *").replace(",", ""))


@pytest.mark.parametrize(
    ("name", "most_bytes", "most_instructions"),
    [("stm32h743", 330_000, 324e6), ("fast", 330_000, 110e6), ("coral", 3_000_000, None)],
)
def test_a_file_suits_its_target_and_has_its_recipes_network(name, most_bytes, most_instructions):
    target = load_target("stm32h743" if most_instructions else "coral")
    verdict = check((MODELS / f"hit-uav-{name}.tflite").read_bytes(), target)
    assert verdict.problems == ()
    assert zipfile.ZipFile(MODELS / f"hit-uav-{name}.tflite").read("labels.txt").decode().split() == list(CLASSES)
    assert not [warning for warning in verdict.warnings if "edgetpu_compiler was not found" not in warning]
    assert verdict.flash_bytes == on_card("Bytes", name) <= most_bytes
    if most_instructions:
        assert verdict.ram_bytes <= 256 * 1024
        emulated = 1e6 * on_card("Million instructions on an emulated Cortex-M7", name)
        assert emulated == pytest.approx(verdict.instructions, rel=0.02)
        assert emulated <= most_instructions
    student = load_recipe(f"hit-uav-{name}").student
    network = with_heads(with_input(read_cfg(student.network), student.size, 1), [4, 8, 16])
    assert verdict.macs == count_macs(with_classes(network, 3))


@pytest.mark.parametrize("name", NAMES)
def test_a_file_scores_what_its_card_says(shared, name):
    val = read_dataset(shared / "data/hit-uav", CLASSES).split("val")
    map50 = evaluate(load_detector(MODELS / f"hit-uav-{name}.tflite"), val, CLASSES).map50
    assert 100 * map50 == pytest.approx(on_card("Val mAP50", name), abs=0.3)


def test_the_teacher_finds_what_is_labelled(shared):
    teacher, val = load_model(MODELS / "hit-uav-teacher"), read_dataset(shared / "data/hit-uav", CLASSES).split("val")
    assert teacher.classes == CLASSES
    assert evaluate(float_detector(teacher), val[:: len(val) // 8], CLASSES).map50 > 0.85

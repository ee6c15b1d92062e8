"""The single-stage commands, in this process so that TensorFlow is imported once."""

import json
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

from tests.conftest import ROOT
from tests.pipeline.conftest import command
from tests.tiny import tiny_model
from tfkd.darknet.costs import count_parameters
from tfkd.darknet.folder import load_model, save_model
from tfkd.data.read import read_dataset
from tfkd.data.scenes import write_scenes
from tfkd.data.unlabelled import as_samples
from tfkd.distillation.model_labels import labelled_by
from tfkd.errors import UserError
from tfkd.export.flatbuffer import parse
from tfkd.export.flatbuffer.audit import float_tensors, kernel_zeros
from tfkd.pipeline.recipe import load_recipe
from tfkd.pipeline.stages import convert
from tfkd.runtime.images import list_images


def map50(model, data):
    return json.loads(command("eval", model, "--data", data, "--json").stdout)["map50"]


def test_train_plans_steps_from_minutes_and_trains_again_only_for_other_data(scenes, recipe, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "data")
    train = ["train", recipe.with_name("small.cfg"), "--data", data, "--minutes", 0.01, "--out", tmp_path / "out"]
    command(*train, "--classes", "tent,car", status=1)
    assert load_model(tmp_path / "out").classes == ("tent", "car")
    assert load_recipe(tmp_path / "out/recipe.toml").student.steps >= 20
    assert "already done" in command(*train, "--classes", "tent,car", status=1).stderr
    assert "already done" in command(*train[:4], *train[6:], "--recipe", tmp_path / "out/recipe.toml", status=1).stderr
    sorted(data.glob("**/train/**/*.txt"))[0].write_text("0 0.5 0.5 0.1 0.1\n")
    assert "already done" not in command(*train, "--classes", "tent,car", status=1).stderr
    assert load_model(tmp_path / "out/earlier/1").classes == ("tent", "car")


def test_only_layers_that_have_learned_are_frozen(finished, scenes, tmp_path):
    first = finished[0] / "student"
    (tmp_path / "r.toml").write_text("student = { frozen = 2, steps = 4, learning_rate = 1e-4 }")
    train = ["train", first / "model.cfg", "--data", scenes, "--recipe", tmp_path / "r.toml", "--out"]
    with pytest.raises(UserError, match="random weights of layer 0"):
        command(*train, tmp_path / "random")
    assert not (tmp_path / "random").exists()
    command(*train, tmp_path / "tuned", "--init", first)
    before, after = load_model(first).weights, load_model(tmp_path / "tuned").weights
    assert [np.array_equal(before[index].kernel, after[index].kernel) for index in range(3)] == [True, True, False]


def test_a_run_with_no_time_says_so_and_trains_no_teacher(scenes, recipe, tmp_path):
    shared = ["run", "--data", scenes, "--target", "cpu", "--out", tmp_path]
    options = ["--student", recipe.with_name("small.cfg"), "--size", "64x48", "--sparsity", 0, "--minutes", 0.01]
    result = command(*shared, *options, status=1)
    assert "No teacher" in result.stderr and "Plan: train the student " in result.stderr
    assert "no time to train" in result.stdout and "suits" not in result.stdout + (tmp_path / "report.html").read_text()
    assert json.loads((tmp_path / "report.json").read_text())["stages"][0]["name"] == "student"
    assert load_recipe(tmp_path / "recipe.toml").distill is False


def test_a_student_learns_from_a_teacher_with_no_labels_at_all(finished, scenes, recipe, tmp_path):
    footage = next(scenes.glob("**/train/**/*.jpg")).parent
    options = ["--teacher", finished[0] / "teacher", "--unlabeled", footage, "--recipe", recipe]
    command("distill", recipe.with_name("small.cfg"), *options, "--out", tmp_path)
    assert map50(tmp_path, scenes) > 0.5 * map50(finished[0] / "teacher", scenes) > 0.25


def test_a_teacher_labels_footage_in_the_students_classes(finished, scenes):
    truth, teacher = read_dataset(scenes, ["tent", "car"]).split("val"), load_model(finished[0] / "teacher")
    found = labelled_by(teacher, ("tent", "car"), as_samples([sample.path for sample in truth], scenes)[0])
    right = sum(
        class_id in real.class_ids[np.abs(real.boxes - box).max(axis=1, initial=0) < 5]
        for real, guessed in zip(truth, found, strict=True)
        for box, class_id in zip(guessed.boxes, guessed.class_ids, strict=True)
    )
    assert right > 0.5 * max(sum(len(sample.boxes) for sample in samples) for samples in (truth, found))


def test_footage_in_which_the_teacher_finds_nothing_is_refused(finished, scenes, recipe, tmp_path):
    Image.new("RGB", (256, 192), "grey").save(tmp_path / "fog.png")
    options = ["--teacher", finished[0] / "teacher", "--data", scenes, "--unlabeled", tmp_path / "fog.png"]
    with pytest.raises(UserError, match="finds nothing in the footage"):
        command("distill", recipe.with_name("small.cfg"), *options, "--out", tmp_path / "out")


def test_slim_meets_a_parameter_budget_in_two_rounds(finished, scenes, recipe, tmp_path):
    options = ["--parameters", 12_000, "--rounds", 2, "--no-teacher", "--recipe", recipe]
    printed = command("slim", finished[0] / "student", "--data", scenes, *options, "--out", tmp_path).stdout
    assert 11_000 < count_parameters(load_model(tmp_path).network) <= 12_000
    assert [line.split()[0] for line in printed.splitlines()[1:4]] == ["uncut", "cut", "fine-tuned"]


def test_a_stage_that_ruins_the_model_is_not_handed_over(finished, scenes, tmp_path):
    (tmp_path / "short.toml").write_text("pruning.steps = 2")
    options = ["--sparsity", 0.99, "--recipe", tmp_path / "short.toml", "--out", tmp_path / "out"]
    with pytest.raises(UserError, match="Magnitude pruning ruined the model"):
        command("optimize", finished[0] / "student", "--data", scenes, *options)
    assert not (tmp_path / "out/model.weights").exists()


def test_convert_calibrates_without_labels_and_tflite_convert_takes_its_saved_model(finished, scenes, tmp_path):
    footage = shutil.copytree(next(scenes.glob("**/train/**/*.jpg")).parent, tmp_path / "footage")
    student, out = finished[0] / "student", tmp_path / "out"
    with pytest.raises(UserError, match="Give --data"):
        command("convert", student, "--target", "cpu", "--out", out)
    command("convert", student, "--target", "cpu", "--data", footage, "--saved-model", "--out", out)
    assert map50(out / "model.tflite", scenes) == pytest.approx(map50(student, scenes), abs=0.03)
    with pytest.raises(UserError, match="--overwrite"):
        command("convert", student, "--target", "cpu", "--data", footage, "--out", out)

    options = [f"--saved_model_dir={out / 'saved_model'}", f"--output_file={tmp_path / 'theirs.tflite'}"]
    subprocess.run([Path(sys.executable).with_name("tflite_convert"), *options], check=True, capture_output=True)
    (head,) = Interpreter(str(tmp_path / "theirs.tflite")).get_output_details()
    assert head["shape"].tolist() == [1, 18, 24, 16]


def test_a_conversion_that_ruins_the_model_writes_nothing(finished, scenes, tmp_path):
    model = load_model(finished[0] / "optimize")
    model.ranges[0] = (0.0, 5000.0)
    save_model(model, tmp_path / "coarse")
    with pytest.raises(UserError, match="Conversion to int8 ruined"):
        command("convert", tmp_path / "coarse", "--target", "cpu", "--data", scenes, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_without_labels_the_file_is_held_against_the_float_model(finished, scenes):
    model, images = load_model(finished[0] / "optimize"), list_images(scenes)[:8]
    content = convert.Converted(model, (finished[0] / "deploy/model.tflite").read_bytes(), None)
    assessment, agreement = convert._compared_with_float(model, content, images)
    assert agreement > 0.8 and not assessment.problems
    swapped = replace(model, classes=(*model.classes[1:], model.classes[0]))
    assert "misses much" in convert._compared_with_float(swapped, content, images)[0].problems[0]
    blind = replace(model, score_threshold=1.0)
    assert "detects nothing" in convert._compared_with_float(blind, content, images)[0].problems[0]


def test_a_teacher_that_cannot_teach_is_refused_before_anything_is_written(scenes, tmp_path):
    save_model(tiny_model(("car",)), tmp_path / "teacher")
    with pytest.raises(UserError, match="does not know the class 'boat'"):
        command("distill", "tfkd-micro", "--teacher", tmp_path / "teacher", "--data", scenes, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_three_examples_lead_to_a_sparse_full_integer_file(tmp_path):
    def example(name, *arguments):
        runpy.run_path(ROOT / "scripts" / f"example_{name}.py")["main"](*map(str, arguments))

    data = tmp_path / "data"
    write_scenes(data, counts=(16, 0, 0))
    example("train", data, tmp_path / "teacher", 1)
    example("distill", data, tmp_path / "teacher", tmp_path / "student", 1)
    example("prune_and_qat", data, tmp_path / "student", tmp_path / "model.tflite", 2)
    converted = parse((tmp_path / "model.tflite").read_bytes())
    assert float_tensors(converted) == []
    assert np.divide(*kernel_zeros(converted)) == pytest.approx(0.5, abs=0.02)

import resource
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image

from tfkd.darknet.adapt import with_input
from tfkd.darknet.cfg import read_cfg
from tfkd.data.batches.frame import context_side
from tfkd.data.dataset import Dataset, Sample
from tfkd.data.scenes import write_scenes
from tfkd.errors import UserError
from tfkd.export.budgets import estimate_fps, estimate_ram
from tfkd.export.targets import load_target
from tfkd.files import write_atomically
from tfkd.pipeline.inputs import read_labelled, read_unlabelled
from tfkd.pipeline.new_model import laid_out
from tfkd.pipeline.plan import choosing
from tfkd.pipeline.plan.choosing import size_for, with_student_chosen, with_teacher_chosen
from tfkd.pipeline.plan.clock import MARGIN, SHARES, START_SECONDS, Clock, batch_size_for
from tfkd.pipeline.recipe import NewNetwork, Recipe, load_recipe
from tfkd.pipeline.store import claimed
from tfkd.resources import RECIPES


def recipe_from(tmp_path, text):
    (tmp_path / "recipe.toml").write_bytes(text.encode())
    return load_recipe(tmp_path / "recipe.toml")


@pytest.mark.parametrize("path", sorted(RECIPES.glob("*.toml")), ids=lambda path: path.stem)
def test_every_shipped_recipe_loads_and_reads_back_from_its_resolved_form(path, tmp_path):
    recipe = load_recipe(path.stem)
    assert recipe != Recipe()
    assert recipe_from(tmp_path, recipe.to_toml()).model_dump() == recipe.model_dump()


def test_a_table_keeps_its_own_defaults_and_options_win(tmp_path):
    recipe = recipe_from(tmp_path, "\ufeffseed = 3\r\n[qat]\r\nsteps = 5\r\n[student]\r\nsteps = 9\r\n")
    assert (recipe.qat.steps, recipe.qat.learning_rate) == (5, Recipe().qat.learning_rate)
    changed = recipe.changed({"student.epochs": 2, "seed": None})
    assert (changed.seed, changed.student.steps, changed.student.epochs, changed.qat.steps) == (3, None, 2, 5)
    assert recipe.changed({"minutes": 5}).qat.steps is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[student]\nlerning_rate = 1", "'student.lerning_rate'. Did you mean 'learning_rate'"),
        ("[studnet]\nsteps = 1", "Did you mean 'student'"),
        ("student.size = [320]", "student.size"),
        ("student.learning_rate = nan", "finite"),
        ("format_version = 2\nfuture = 1", "Upgrade tfkd"),
        ("seed = ", "not valid TOML"),
    ],
)
def test_a_bad_recipe_names_the_cause(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        recipe_from(tmp_path, text)


def test_an_overrun_shortens_the_later_stages(monkeypatch):
    clock = Clock(10, ["student", "pruning"], started=0)
    monkeypatch.setattr(time, "monotonic", lambda: 0)
    share = SHARES["student"] / (SHARES["student"] + SHARES["pruning"])
    assert clock.seconds_for("student") == pytest.approx((600 - START_SECONDS) * share * (1 - MARGIN))
    clock.closing_scorings = 3
    assert clock.seconds_for("student", 10) == pytest.approx((600 - START_SECONDS - 50) * share * (1 - MARGIN))
    clock.finish("student")
    clock.set_aside(20)
    monkeypatch.setattr(time, "monotonic", lambda: 550)
    assert clock.seconds_for("pruning") == pytest.approx(30 * (1 - MARGIN))


@pytest.mark.parametrize(
    ("side", "most_pixels", "expected"),
    [(10, 320 * 256, (320, 256)), (10, 4e6, (1280, 1024)), (28, 4e6, (640, 512)), (400, 4e6, (160, 128))],
)
def test_the_input_size_follows_the_objects_within_the_targets_limit(side, most_pixels, expected):
    flags = np.zeros(1, bool)
    sample = Sample(Path("a.jpg"), 1280, 1024, np.float32([[0, 0, side, side]]), np.zeros(1, int), flags, flags)
    assert size_for(read_cfg("tfkd-micro"), [sample], most_pixels) == expected


def aerial(side, size=(640, 512), classes=("person",)):
    """A data set of one grey image's size, whose objects all have this side."""
    flags, boxes = np.zeros(12, bool), np.float32([[0, 0, side, side]] * 12)
    return Dataset(
        Path(), "voc", classes, {"train": (Sample(Path("a.jpg"), *size, boxes, np.zeros(12, int), flags, flags),)}
    )


def chosen(dataset, target, recipe=None, **changes):
    with mock.patch.object(choosing, "is_grey", lambda samples: True):
        result = with_student_chosen(recipe or Recipe(), dataset, load_target(target).model_copy(update=changes))
        model = laid_out(result.student, dataset.classes, dataset.split("train"))
        return with_teacher_chosen(result, "tfkd-teacher", dataset.split("train"), model), model


@pytest.mark.parametrize("target", ["stm32h743", "esp32-s3"])
def test_the_student_takes_the_most_pixels_that_the_boards_ram_holds(target):
    (recipe, model), board = chosen(aerial(14), target), load_target(target)
    width, height = recipe.student.size
    assert estimate_ram(model.network, board) <= board.arena_budget
    assert estimate_ram(with_input(model.network, (width + 32, height + 32)), board) > board.arena_budget
    assert recipe.teacher.size > recipe.student.size >= ((384, 288) if target == "stm32h743" else (192, 160))


@pytest.mark.parametrize(
    ("side", "grey", "target", "changes", "pretrained"),
    [
        (200, False, "coral", {}, True),
        (200, False, "cpu", {}, True),
        (200, True, "coral", {}, False),
        (14, False, "coral", {}, False),
        (200, False, "esp32-s3", {}, False),
        (200, False, "coral", {"student.network": "tfkd-edge"}, False),
    ],
)
def test_large_objects_in_colour_get_a_pretrained_student_where_there_is_room(side, grey, target, changes, pretrained):
    with mock.patch.object(choosing, "is_grey", lambda samples: grey):
        suits = choosing.suits_pretrained_student(Recipe().changed(changes), aerial(side), load_target(target))
    assert suits == pretrained


@pytest.mark.parametrize(
    ("changes", "on_cpu", "rate", "frozen", "sparsity"),
    [
        ({}, True, 6e-3, 47, 0),
        ({}, False, 2e-3, 0, 0),
        ({"student.frozen": 0, "optimize.sparsity": 0.3}, True, 2e-3, 0, 0.3),
        ({"student.frozen": 47, "pruning.epochs": 5}, False, 6e-3, 47, 0.3),
        ({"student.learning_rate": 1e-3}, True, 1e-3, 47, 0),
    ],
)
def test_a_pretrained_student_is_fine_tuned_unless_the_recipe_says_otherwise(changes, on_cpu, rate, frozen, sparsity):
    recipe = choosing.with_pretrained_student(Recipe().changed(changes))
    recipe = recipe.changed(choosing.fine_tuning(recipe.student, not on_cpu))
    with mock.patch.object(choosing, "is_grey", lambda samples: False):
        student = with_student_chosen(recipe, aerial(200), load_target("coral")).student
    assert (student.network, student.size) == ("tfkd-mobilenetv2", (256, 192))
    assert (student.learning_rate, student.frozen, recipe.optimize.sparsity) == (rate, frozen, sparsity)
    network = read_cfg(student.network)
    assert [network.stride_of(index) for index in (47, 48)] == [16, 32]


def test_the_student_shrinks_to_the_frame_rate():
    board, (_, free), (_, quick) = (
        load_target("stm32h743"),
        *(chosen(aerial(14), "stm32h743", min_fps=fps) for fps in (None, 2)),
    )
    assert estimate_fps(free.network, board) < 2 <= estimate_fps(quick.network, board) < 2.6


def test_the_finest_head_is_for_small_objects_where_there_is_room():
    assert chosen(aerial(14), "stm32h743")[0].student.heads == (4, 8, 16)
    assert chosen(aerial(100), "stm32h743")[0].student.heads == (8, 16)
    assert chosen(aerial(300), "stm32h743")[0].student.heads == (16, 32)
    many, fixed = tuple(f"class {number}" for number in range(30)), Recipe().changed({"student.size": (320, 256)})
    assert chosen(aerial(14, classes=many), "stm32h743", fixed)[0].student.heads == (8, 16)
    with pytest.raises(UserError, match="heads at the strides 4, 8, 16, 32"):
        chosen(aerial(14), "stm32h743", Recipe().changed({"student.heads": [64]}))


@pytest.mark.parametrize(
    ("side", "size", "scale"),
    [(20, (5472, 3648), 0.7), (10, (5472, 3648), 1), (200, (5472, 3648), None), (2, (400, 320), None)],
)
def test_tiles_are_for_objects_that_only_the_images_own_pixels_show(side, size, scale):
    recipe, model = chosen(aerial(side, size), "stm32h743")
    assert (model.tiling and model.tiling.scale) == (scale and pytest.approx(scale, abs=0.01))
    assert recipe.teacher.tiles == (scale is not None)


def test_a_shipped_student_sees_colour_unless_told_otherwise(scenes):
    dataset = read_labelled(scenes, None, None, print)
    for asked, channels in ((None, 3), (1, 1)):
        settings = NewNetwork(network="tfkd-micro", channels=asked)
        assert laid_out(settings, dataset.classes, dataset.split("train")).network.channels == channels


def test_the_batch_grows_with_the_stage_and_fits_the_hardware():
    def size(pixels, macs_per_pixel=1700, on_cpu=True, devices=1):
        return batch_size_for(pixels, lambda batch: 1.25 * context_side(batch) ** 2, macs_per_pixel, on_cpu, devices)

    assert size(1e7) == size(0) == 16 < size(3e9) < size(3e10) < size(1e12, on_cpu=False)
    assert size(1e12, macs_per_pixel=4e5, on_cpu=False) == 16
    assert size(1e7, devices=3) == 18


def test_too_much_footage_is_thinned_evenly(scenes, tmp_path):
    notes = []
    footage = read_unlabelled(scenes / "images/train", None, 4, tmp_path, notes.append)
    assert len(footage) == 4
    assert np.diff([*sorted(int(sample.path.stem[-5:]) for sample in footage), 120]).max() < 36
    assert "120 images, of which distillation.footage_images lets 4" in notes[-1]


def test_a_folder_belongs_to_one_command_at_a_time(tmp_path):
    with claimed(tmp_path, "run"), pytest.raises(UserError, match="Another tfkd"), claimed(tmp_path, "run"):
        pass
    with pytest.raises(UserError, match="other work"), claimed(tmp_path, "train"):
        pass
    (tmp_path / "run.json").write_text('{"format_version": 2, "command": "run"}')
    with pytest.raises(UserError, match="Upgrade tfkd"), claimed(tmp_path, "run"):
        pass


def test_a_folder_with_the_users_files_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="other work"), claimed(tmp_path, "run"):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_write_that_runs_out_of_room_leaves_the_old_file(tmp_path):
    path, limits = tmp_path / "checkpoint.npz", resource.getrlimit(resource.RLIMIT_FSIZE)
    write_atomically(path, b"good")
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            write_atomically(path, bytes(100_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [(one.name, one.read_bytes()) for one in tmp_path.iterdir()] == [("checkpoint.npz", b"good")]


def test_an_image_damaged_in_the_middle_is_found_before_training(tmp_path):
    write_scenes(tmp_path, counts=(4, 2, 0))
    jpeg = sorted(tmp_path.glob("**/train/**/*.jpg"))[0]
    png = jpeg.with_suffix(".png")
    Image.open(jpeg).save(png)
    jpeg.unlink()
    png.write_bytes(png.read_bytes()[:500] + b"\xff" * 2000 + png.read_bytes()[2500:])
    notes = []
    assert len(read_labelled(tmp_path, None, None, notes.append).split("train")) == 3
    assert png.name in notes[0]

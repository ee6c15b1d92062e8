"""The networks, heads and input sizes of a run, from the target and the objects' sizes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tfkd.darknet.model import DarknetModel
from tfkd.darknet.network import Network
from tfkd.data.batches.frame import coarsest_stride
from tfkd.data.checks.summary import box_sizes, is_grey
from tfkd.data.dataset import Dataset, Sample
from tfkd.export.budgets import estimate_fps, estimate_ram
from tfkd.export.outputs import TOOLS
from tfkd.export.targets import Target
from tfkd.model.pretrained import BACKBONES
from tfkd.pipeline.networks import network_named
from tfkd.pipeline.new_model import COMFORTABLE_SIDE, FINEST_STRIDE, FOUNDATION, has_heads_to_choose, laid_out
from tfkd.pipeline.plan.teaching import has_large_objects
from tfkd.pipeline.recipe import NewNetwork, Recipe
from tfkd.runtime.tiles import tiles_per_frame

TEACHER_PIXELS = 4  # at most this many for each of the student's
LEAST_PIXELS = 160 * 128
ROOMY_STUDENT, PRETRAINED = "tfkd-edge", "timm/mobilenetv2_100.ra_in1k"
FROZEN_ON_A_CPU = 47  # its layers down to stride 16; a step then takes a third as long
PRETRAINED_RATE, RATE_WHEN_FROZEN = 2e-3, 6e-3
PRETRAINED_PIXELS = 256 * 192  # about the size at which it learned
UNBOUNDED_PIXELS = 640 * 512  # for a target that limits neither pixels nor RAM


def with_student_chosen(recipe: Recipe, dataset: Dataset, target: Target) -> Recipe:
    """Fills in what the recipe leaves open."""
    samples, student = dataset.split("train"), recipe.student
    channels = 1 if is_grey(samples) else 3
    given = {"network": student.network or target.student, "channels": student.channels or channels}
    chosen = _student_for(student.model_copy(update=given), dataset, target)
    network = chosen.network
    return recipe.changed(
        {
            "student.network": given["network"],
            "student.size": (network.width, network.height),
            "student.channels": network.channels,
            "student.heads": sorted({head.stride for head in network.heads}),
            "student.tiles": chosen.tiling is not None,
        }
    )


def suits_pretrained_student(recipe: Recipe, dataset: Dataset, target: Target) -> bool:
    """ImageNet's weights help on large objects in colour, and need a target with room."""
    student, samples = recipe.student, dataset.split("train")
    is_open = not (student.network or student.init or student.heads or student.tiles or student.channels == 1)
    if not is_open or target.student != ROOMY_STUDENT or target.arena_budget or target.flash_budget or is_grey(samples):
        return False
    usual = laid_out(with_student_chosen(recipe, dataset, target).student, dataset.classes, samples)
    return has_large_objects(usual, samples)


def with_pretrained_student(recipe: Recipe) -> Recipe:
    """It is pruned only if the recipe asks: it has few steps to recover in, and zeros gain these targets nothing."""
    pruned = "sparsity" in recipe.optimize.model_fields_set or recipe.pruning.has_length
    changes = {"student.network": BACKBONES[PRETRAINED].cfg, "student.init": PRETRAINED}
    return recipe.changed({**changes, "optimize.sparsity": None if pruned else 0.0})


def fine_tuning(student: NewNetwork, accelerated: bool) -> dict[str, Any]:
    """What the recipe leaves open about how that student learns."""
    own = student.model_fields_set
    frozen = student.frozen if "frozen" in own or accelerated else FROZEN_ON_A_CPU
    rate = RATE_WHEN_FROZEN if frozen >= FROZEN_ON_A_CPU else PRETRAINED_RATE
    return {"student.frozen": frozen, "student.learning_rate": None if "learning_rate" in own else rate}


def with_teacher_chosen(recipe: Recipe, name: str, samples: Sequence[Sample], student: DarknetModel) -> Recipe:
    teacher = recipe.teacher
    changes: dict[str, Any] = {
        "teacher.network": name,
        "teacher.channels": teacher.channels or (1 if is_grey(samples) else 3),
    }
    if name != FOUNDATION:  # which sees the same whatever the student
        changes["teacher.size"] = teacher.size or _teacher_size(network_named(name, float_only=False), samples, student)
        changes["teacher.tiles"] = student.tiling is not None if teacher.tiles is None else teacher.tiles
    return recipe.changed(changes)


def size_for(
    network: Network, samples: Sequence[Sample], most_pixels: float, least_pixels: int = LEAST_PIXELS
) -> tuple[int, int]:
    """The images' shape, with no more pixels than the smaller objects need, the images have, or `most_pixels`."""
    width, height = (int(side) for side in np.median([(sample.width, sample.height) for sample in samples], axis=0))
    small_side = np.percentile(np.sqrt(box_sizes(samples, width, height, network.letterbox).prod(axis=1)), 20)
    needed = width * height * min(1.0, COMFORTABLE_SIDE / small_side) ** 2
    scale = math.sqrt(min(max(needed, least_pixels), most_pixels) / (width * height))
    stride = coarsest_stride(network)
    columns, rows = (max(1, round(side * scale / stride)) for side in (width, height))
    while columns * rows * stride**2 > most_pixels and columns * rows > 1:
        columns, rows = (columns - 1, rows) if columns / width >= rows / height or rows == 1 else (columns, rows - 1)
    return columns * stride, rows * stride


def _student_for(settings: NewNetwork, dataset: Dataset, target: Target) -> DarknetModel:
    """The first layout that meets the target's RAM and frame rate. If none does, channels will be cut."""
    tried: list[tuple[bool, int, int, DarknetModel]] = []
    for model in _layouts(settings, dataset, target):
        has_room = not target.arena_budget or estimate_ram(model.network, target) <= target.arena_budget
        fps = estimate_fps(model.network, target) if target.min_fps else None
        if has_room and (fps is None or fps / tiles_per_frame(model.spec) >= (target.min_fps or 0)):
            return model
        tried.append((not has_room, tiles_per_frame(model.spec), -len(tried), model))
    return min(tried)[-1]


def _layouts(settings: NewNetwork, dataset: Dataset, target: Target) -> Iterator[DarknetModel]:
    """From what the objects call for down to LEAST_PIXELS, and last without the finest head."""
    assert settings.network
    samples, network = dataset.split("train"), network_named(settings.network, float_only=False)
    pixels = target.max_input_pixels or target.arena_budget or UNBOUNDED_PIXELS
    least = PRETRAINED_PIXELS if settings.init == PRETRAINED else LEAST_PIXELS
    size, tool = settings.size or size_for(network, samples, pixels, least), TOOLS.get(target.tool)
    if tool and not tool.takes_tiles and settings.tiles is None:
        settings = settings.model_copy(update={"tiles": False})
    while True:
        size = tool.size_to_train(size, coarsest_stride(network)) if tool and not settings.size else size
        settings_at_size = settings.model_copy(update={"size": size})
        model = laid_out(settings_at_size, dataset.classes, samples)
        if tool:
            tool.require(model.spec)
        yield model
        if settings.size or math.prod(size) <= LEAST_PIXELS:
            break
        size = size_for(network, samples, max(LEAST_PIXELS, math.prod(size) - 1))
    if has_heads_to_choose(settings, network):
        coarser = [head.stride for head in model.network.heads if head.stride > FINEST_STRIDE]
        yield laid_out(settings_at_size.model_copy(update={"heads": coarser}), dataset.classes, samples)


def _teacher_size(network: Network, samples: Sequence[Sample], student: DarknetModel) -> tuple[int, int]:
    """More pixels than the student's where the objects are small, and never fewer. On tiles they are not small."""
    stride, sides = coarsest_stride(network), (student.network.width, student.network.height)
    width, height = (stride * math.ceil(side / stride) for side in sides)
    if student.tiling:
        return width, height
    return max((width, height), size_for(network, samples, TEACHER_PIXELS * math.prod(sides)), key=math.prod)

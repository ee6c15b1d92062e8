"""An untrained model that suits the data: its classes, input, tiling, heads and anchors."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tfkd.darknet.adapt import fit_anchors, with_classes, with_heads, with_input
from tfkd.darknet.initial import initial_weights
from tfkd.darknet.model import DarknetModel
from tfkd.darknet.network import Network
from tfkd.darknet.transfer import Weights, fill
from tfkd.darknet.validation import require_freezable
from tfkd.data.batches.frame import whole_view
from tfkd.data.checks.mirroring import mirror_conflict
from tfkd.data.checks.summary import box_sizes, is_grey, small_object_warning
from tfkd.data.dataset import Sample
from tfkd.errors import UserError
from tfkd.model.pretrained import initialize
from tfkd.pipeline.inputs import Note, spread_images
from tfkd.pipeline.networks import backbone_named, network_named
from tfkd.pipeline.recipe import NewNetwork, Recipe
from tfkd.runtime.spec import Tiling
from tfkd.runtime.tiles import tiles_per_frame
from tfkd.teachers.teacher import Teacher

STUDENTS = ("tfkd-micro", "tfkd-fast", "tfkd-edge", "tfkd-edge-large")  # whose heads and colour follow the data
FOUNDATION = "tfkd-dinov2"
FOUNDATION_PIXELS = (320 * 256, 640 * 512)  # the least and the most
FOUNDATION_SIDE = 32  # pixels; its smaller objects should cover two cells a side
DETAIL_SIDE = 24  # its head at stride 8 pays where a fifth of the objects are smaller
FINEST_STRIDE = 4
# Sides are the square root of a box's area, in pixels of the network's input.
COMFORTABLE_SIDE = 14  # the smaller objects are found well from about this size
FINE_HEAD_SIDE = 16  # the finest head pays where a fifth of the objects are smaller
COARSE_HEAD_SIDE = 48  # and the coarsest where four in five are larger
TILING_SIDE = 4  # a class whose median is smaller is all but lost
LEAST_TILING_GAIN = 1.5  # in the objects' size
MEASURED_IMAGES = 8  # for the batch norm that a Keras backbone lacks
LEAST_BOXES = 10  # of a class, for its median to count


def new_model(
    settings: NewNetwork,
    classes: tuple[str, ...],
    samples: Sequence[Sample],
    seed: int = 0,
    note: Note = print,
    mirror: bool | None = None,
) -> DarknetModel:
    """Unless `mirror` is given, the classes and samples decide it."""
    model = laid_out(settings, classes, samples)
    view = whole_view(model.network, model.tiling)
    network = fit_anchors(model.network, box_sizes(samples, *view))
    if model.tiling:
        tiles = tiles_per_frame(model.spec)
        note(f"The objects would be too small in a whole frame, so the network sees each in {tiles:,} tiles.")
    elif warning := small_object_warning(samples, classes, *view):
        note(f"warning: {warning}")
    weights = initial_weights(network, seed)
    if backbone := backbone_named(settings.network):
        backbone = backbone.with_heads({head.stride for head in network.heads})
        weights, filled = fill(network, classes, weights, backbone)
        images = spread_images([sample.path for sample in samples], MEASURED_IMAGES)
        weights = dict(backbone.measured(replace(model, network=network, weights=weights), images).weights)
        note(" ".join([filled, *backbone.notes]))
    if settings.init:
        weights, filled = initialize(network, classes, weights, settings.init)
        note(filled)
    require_freezable(network, settings.frozen)
    _require_learned(weights, settings.frozen)
    mirror = not mirror_conflict(samples, classes) if mirror is None else mirror
    return replace(model, network=network, weights=weights, mirror=mirror)


def _require_learned(weights: Weights, frozen: int) -> None:
    """A batch norm that has never seen an image has means of zero."""
    for index, layer in sorted(weights.items()):
        if index < frozen and layer.norm and not layer.norm.mean.any():
            raise UserError(f"frozen = {frozen} would keep the random weights of layer {index}. Give it an init.")


def laid_out(settings: NewNetwork, classes: tuple[str, ...], samples: Sequence[Sample]) -> DarknetModel:
    """A model's input, tiling and heads, without weights."""
    assert settings.network is not None
    channels = settings.channels or (3 if settings.network in STUDENTS and not is_grey(samples) else None)
    size = settings.size or (foundation_size(samples) if settings.network == FOUNDATION else None)
    network = with_classes(with_input(network_named(settings.network), size, channels), len(classes))
    tiling, strides = _tiling_for(network, samples, settings.tiles), {head.stride for head in network.heads}
    if has_heads_to_choose(settings, network):
        sides = np.sqrt(box_sizes(samples, *whole_view(network, tiling)).prod(axis=1))
        small_side = np.percentile(sides, 20) if len(sides) else 0
        strides = _heads_for(small_side, strides)
        if network.foundation:
            strides = {16, 32} if small_side >= DETAIL_SIDE else {8, 16, 32}
    return DarknetModel(with_heads(network, settings.heads or strides), {}, classes, tiling=tiling)


def foundation_size(samples: Sequence[Sample]) -> tuple[int, int]:
    """It follows the data and not the student, so that every board's run finds the same features in the store."""
    width, height = (int(side) for side in np.median([(sample.width, sample.height) for sample in samples], axis=0))
    sides = np.sqrt(box_sizes(samples, width, height, False).prod(axis=1))
    shrink = min(1.0, FOUNDATION_SIDE / np.percentile(sides, 20)) if len(sides) else 1
    scale = math.sqrt(np.clip(width * height * shrink**2, *FOUNDATION_PIXELS) / (width * height))
    return 32 * max(1, round(width * scale / 32)), 32 * max(1, round(height * scale / 32))


def _heads_for(small_side: float, strides: set[int]) -> set[int]:
    """Those of `strides` that suit objects of which a fifth are smaller than `small_side`."""
    if small_side >= COARSE_HEAD_SIDE and {16, 32} <= strides:
        return {16, 32}
    return strides & ({4, 8, 16} if small_side < FINE_HEAD_SIDE else {8, 16}) or strides


def has_heads_to_choose(settings: NewNetwork, network: Network) -> bool:
    """Our students and our neck on a Keras backbone keep only some heads. A user's cfg stays as written."""
    is_ours = settings.network in (*STUDENTS, FOUNDATION) or backbone_named(settings.network) is not None
    return settings.heads is None and is_ours and any(head.stride > FINEST_STRIDE for head in network.heads)


def _tiling_for(network: Network, samples: Sequence[Sample], wanted: bool | None) -> Tiling | None:
    """By default, where a class is too small to be found in whole frames and the images have the pixels to mend it."""
    sides = np.sqrt(box_sizes(samples, *whole_view(network, None)).prod(axis=1))
    if wanted is False or not len(sides):
        return None
    class_ids = np.concatenate([sample.class_ids[~sample.crowd] for sample in samples])
    ids, counts = np.unique(class_ids, return_counts=True)
    smallest = min(np.median(sides[class_ids == one]) for one in ids[counts >= min(LEAST_BOXES, counts.max())])
    width, height = (int(side) for side in np.median([(sample.width, sample.height) for sample in samples], axis=0))
    scales = network.width / width, network.height / height
    whole = min(scales) if network.letterbox else math.sqrt(math.prod(scales))
    scale = min(1.0, whole * COMFORTABLE_SIDE / float(smallest))
    pays = smallest < TILING_SIDE and scale >= LEAST_TILING_GAIN * whole
    return Tiling(width, height, max(round(scale, 3), 0.001)) if wanted or pays else None


def with_mirroring_settled(
    recipe: Recipe, classes: Sequence[str], samples: Sequence[Sample], note: Note, *given: DarknetModel | Teacher | None
) -> Recipe:
    """With `flip` at 0 if a given teacher or model, or the data, rules mirroring out. A recipe's own `flip` stays."""
    flip = recipe.augmentation.flip if "flip" in recipe.augmentation.model_fields_set else None
    if flip == 0:
        note("Mirroring: off, as the recipe says.")
        return recipe
    inherited = any(model and not model.mirror for model in given)
    conflict = "the given model was trained without it" if inherited else mirror_conflict(samples, classes)
    if not conflict:
        note("Mirroring: on, as no classes differ by left and right.")
    elif flip:
        note(f"warning: the recipe's augmentation.flip turns mirroring on, although {conflict}. Remove that line.")
    else:
        note(f"Mirroring: off, because {conflict}.")
        return recipe.changed({"augmentation.flip": 0})
    return recipe

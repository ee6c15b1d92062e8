"""What a stage learns from besides labels: a teacher that runs beside it, or DINOv2's stored features."""

from functools import partial

from tfkd.console import progress_bar
from tfkd.darknet.batch_norm import fold_batch_norm
from tfkd.darknet.model import DarknetModel
from tfkd.darknet.transfer import for_grey
from tfkd.data.batches.features import FeatureMaps
from tfkd.data.batches.frame import Frame
from tfkd.data.checks.findings import counted
from tfkd.data.checks.summary import is_grey
from tfkd.data.dataset import Sample
from tfkd.pipeline.inputs import evenly
from tfkd.pipeline.job import Job
from tfkd.pipeline.new_model import foundation_size
from tfkd.pipeline.plan.teaching import default_layer, foundation_seconds
from tfkd.pipeline.recipe import NewNetwork
from tfkd.pipeline.stages.stage import Stage
from tfkd.runtime.tiles import tiles_per_frame
from tfkd.teachers.foundation import student_targets, teacher_inputs
from tfkd.teachers.teacher import Teacher

VIEW_SHARE = 1 / 3  # of a timed stage
MOST_VIEWS_EACH, FEWEST_VIEWS, MOST_VIEWS = 6, 32, 2400  # the last bounds the temporary file, to about 5 GB


def live_teacher(stage: Stage, student: DarknetModel) -> DarknetModel | None:
    """The stage's teacher as it runs beside the student, if it does."""
    if not (teacher := stage.teacher and stage.teacher.model):
        return None
    inputs, settings = stage.job.inputs, stage.job.recipe.distillation
    needed = {"objectness", "iou"} & {*(settings.methods or ())} or not (stage.new or inputs.labelled_by_teacher)
    affordable = stage.new and settings.feature_images and stage.job.hardware.accelerated
    if teacher.network.foundation and not (needed or affordable):
        return None  # too slow for what it adds to its labels and its stored features
    if student.network.channels == 1 and is_grey(inputs.train) and is_grey(inputs.unlabelled):
        teacher = for_grey(teacher)  # colour batches of grey images would take a third longer
    return fold_batch_norm(teacher)


def views_for(stage: Stage, model: DarknetModel, asked: NewNetwork) -> int | None:
    """Of how many views in all a [dinov2] layer's features are stored. None where there is none, or it runs live."""
    job, network, tiles = stage.job, model.network, tiles_per_frame(model.spec)
    # The thesis's effects move pixels in ways that stored features cannot follow.
    if not network.foundation or job.hardware.accelerated or job.recipe.augmentation.effects == "thesis":
        return None
    if asked.views:
        return asked.views
    each = tiles * foundation_seconds(network.foundation, (network.width, network.height), job.hardware)
    most = min(MOST_VIEWS // tiles + 1, MOST_VIEWS_EACH * (len(job.inputs.train) + len(job.inputs.backgrounds)))
    if not job.clock or asked.has_length:
        return most
    return min(most, max(FEWEST_VIEWS, int(VIEW_SHARE * job.clock.nominal_seconds(stage.name) / each)))


def input_maps(job: Job, model: DarknetModel, views: int) -> tuple[list[Sample], list[Sample], FeatureMaps]:
    """The labelled images and the backgrounds that these views cover, and their maps."""
    network, train = model.network, evenly(job.inputs.train, views)
    assert network.foundation
    backgrounds = evenly(job.inputs.backgrounds, len(train) // 4)
    samples = [*train, *backgrounds]
    each, extents = max(1, views // len(samples)), Frame.shared_by(network).extents(samples, network, model.tiling)
    job.terminal.note(f"DINOv2: {counted(each, 'view')} of each of {counted(len(samples), 'image')}.")
    with progress_bar() as bar:
        track = partial(bar.track, description="DINOv2")
        maps = teacher_inputs(
            network.foundation, samples, extents, network.channels, each, job.recipe.mirror, job.folder, track
        )
    return train, backgrounds, maps


def target_maps(job: Job, teacher: Teacher | None) -> FeatureMaps:
    """Where the teacher has DINOv2, they are the features that it has already stored."""
    inputs, count = job.inputs, job.recipe.distillation.feature_images or 0
    samples = [*inputs.train, *inputs.pseudo_labelled, *inputs.backgrounds]
    network, stored = teacher.network if teacher else None, set()
    if network and network.foundation:
        layer, shape = network.foundation, (network.width, network.height, network.channels)
        stored = set(inputs.pseudo_labelled)
    else:
        layer, shape = default_layer(), (*foundation_size(inputs.train), 3)
    others = [one for one in samples if one not in stored]
    chosen = {*evenly(inputs.train, count), *others[len(inputs.train) : count], *stored}
    with progress_bar() as bar:
        track = partial(bar.track, description="DINOv2")
        return student_targets(layer, [one if one in chosen else None for one in samples], shape, job.folder, track)

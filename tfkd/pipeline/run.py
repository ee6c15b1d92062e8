"""Every stage, from labelled images to the deployment folder and the report."""

import shlex
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfkd import __version__
from tfkd.darknet.folder import save_model
from tfkd.darknet.model import DarknetModel
from tfkd.data.batches.image_cache import ImageCache
from tfkd.data.scenes import write_scenes
from tfkd.errors import UserError
from tfkd.export.check import check
from tfkd.export.devices import device_of
from tfkd.export.devices.coral.compiler import PROGRAM
from tfkd.export.targets import Target
from tfkd.model.pretrained import BACKBONES, Unreachable, download
from tfkd.optimization.support import require_convertible
from tfkd.pipeline.backend import Hardware, load_framework, on_backend
from tfkd.pipeline.inputs import Inputs
from tfkd.pipeline.job import Job
from tfkd.pipeline.new_model import new_model, with_mirroring_settled
from tfkd.pipeline.plan import Plan, choosing
from tfkd.pipeline.plan.budgets import cut_for, require_slimmable
from tfkd.pipeline.recipe import Recipe
from tfkd.pipeline.request import Request
from tfkd.pipeline.results import Run
from tfkd.pipeline.stages.convert import deploy, require_still_detects, to_int8
from tfkd.pipeline.stages.learn import TrainStudent
from tfkd.pipeline.stages.optimize import optimize
from tfkd.pipeline.stages.slim import slim
from tfkd.pipeline.stages.teach import Taught, prepare_teacher
from tfkd.pipeline.store import (
    MARKER,
    RECIPE,
    Outcome,
    digest_of,
    digest_of_files,
    is_finished,
    mark_finished,
    mark_provisional,
)
from tfkd.report.schema import Data, Device, Slimming
from tfkd.resources import NETWORKS
from tfkd.runtime.tiles import tiles_per_frame
from tfkd.teachers import as_teacher

CLOSING_SECONDS = 20  # converting, checking and drawing the report
TEST_PASSES = 3  # of the student: in float, optimized, and as the file


def run(request: Request, target: Target, options: Sequence[str] = (), compiler: Path | None = None) -> Run:
    """Given no images, it runs on generated scenes. `options` are those that repeat the run, besides its recipe."""
    request, note = replace(request, recipe=_with_distilling_settled(request)), request.terminal.note
    again = shlex.join(
        ["tfkd", "run", *options, "--recipe", str(request.out / RECIPE), "--out", f"{request.out}-again"]
    )
    with tempfile.TemporaryDirectory() as scratch:
        if generated := not (request.data or request.unlabelled or request.images or request.backgrounds):
            note("No images were given, so this runs on generated aerial scenes.")
            request = replace(request, data=Path(scratch, "scenes"))
            write_scenes(Path(scratch, "scenes"))
        with request.given_inputs("run") as given:
            if is_finished(request.out, asked := _all_that_is_asked(request, given, target, again)):
                note("Every stage is already done.")
                return Run.read(request.out)
            request, inputs = request.with_labels_completed(given, "run")
            assert inputs.dataset
            shown = replace(inputs.dataset, root=Path("generated scenes")) if generated else inputs.dataset
            recipe, plan = _planned(request, inputs, target, may_download=not generated)
            load_framework()
            _preflight(plan, recipe, inputs.train[0].path, compiler)
            depends_on = [plan.student, plan.given_teacher or _named_teacher(recipe, inputs), target.model_dump()]
            with replace(request, recipe=recipe).working("run", inputs, plan.stages(recipe), depends_on) as job:
                if _run_stages(job, plan, compiler, Data.of(shown, generated, inputs.scores_are_agreement), again):
                    mark_finished(job.folder, asked)
                else:
                    mark_provisional(job.folder)
    return Run.read(request.out)


def _with_distilling_settled(request: Request) -> Recipe:
    """It stays open where nothing asks for a teacher or rules one out."""
    recipe, needed = request.recipe, request.teacher or request.unlabelled
    if recipe.distill is False and needed:
        raise UserError("--teacher and --unlabeled need distillation, which --no-distill or the recipe rules out.")
    of_a_teacher = recipe.distillation.model_fields_set - {"feature_images"}
    asked = needed or recipe.teacher.model_fields_set - {"epochs"} or of_a_teacher
    return recipe.changed({"distill": True}) if recipe.distill is None and asked else recipe


def _all_that_is_asked(request: Request, given: Inputs, target: Target, command: str) -> str:
    """A digest that needs neither planning nor TensorFlow, so that a finished run is recognised at once."""
    recipe, teacher = request.recipe, request.teacher
    student, new_teacher = recipe.student.network or target.student, recipe.teacher.network
    # Another tfkd may write other sources or judge otherwise, under the same version too.
    files = sorted(path for path in Path(__file__).parents[1].rglob("*.*") if path.suffix != ".pyc")
    for path in map(Path, filter(None, (student, new_teacher, recipe.student.init, recipe.teacher.init))):
        beside = (path.with_suffix(suffix) for suffix in (".cfg", ".names", ".json") if path.name)
        files += [path, *beside, *sorted(path.glob("model.*")), NETWORKS / f"{path.stem}.cfg"]
    return digest_of(
        [__version__, command, recipe.model_dump(exclude_unset=True), target.model_dump(), shutil.which(PROGRAM)],
        [given.labelled_digest, given.unlabelled_digest, teacher, teacher and teacher.score_threshold],
        digest_of_files(files),
    )


def _planned(request: Request, inputs: Inputs, target: Target, may_download: bool) -> tuple[Recipe, Plan]:
    assert inputs.dataset
    note, classes = request.terminal.note, inputs.dataset.classes
    recipe, pretrained = request.recipe, False
    if may_download and choosing.suits_pretrained_student(recipe, inputs.dataset, target):
        try:
            download(choosing.PRETRAINED, f"give --student {BACKBONES[choosing.PRETRAINED].cfg} and as --init")
            recipe, pretrained = choosing.with_pretrained_student(recipe), True
        except Unreachable as error:
            note(f"warning: {error} This run goes on without it.")
    recipe = choosing.with_student_chosen(recipe, inputs.dataset, target)
    recipe = with_mirroring_settled(recipe, classes, inputs.train, note, request.teacher)
    student = new_model(recipe.student, classes, inputs.train, recipe.seed, note, recipe.mirror)
    require_convertible(student.network)
    require_slimmable(student.network, recipe.slim, target, tiles_per_frame(student.spec))
    return recipe, Plan(target, student, request.teacher, may_download, pretrained)


def _named_teacher(recipe: Recipe, inputs: Inputs) -> DarknetModel | None:
    """Untrained. Making it now finds a mistake in the recipe before anything is written."""
    if not (recipe.distill and recipe.teacher.network and inputs.dataset):
        return None
    return new_model(recipe.teacher, inputs.dataset.classes, inputs.train, recipe.seed, lambda _: None, recipe.mirror)


def _preflight(plan: Plan, recipe: Recipe, image: Path, compiler: Path | None) -> None:
    """Converts an untrained copy, cut as the trained one will be, and refuses what the target cannot run."""
    target = plan.target
    if device_of(target).runs_anything and not (target.min_fps or compiler):
        return  # it runs every operator that the converter writes
    student = cut_for(plan.student, recipe.slim, target)
    verdict = check(to_int8(student, target, [image]).content, target, "the untrained student", compiler)
    if not verdict.ok:
        reasons = "".join(f"\n  {problem}" for problem in verdict.problems)
        raise UserError(f"The student would not suit {target.name}, so it was not trained:{reasons}")


def _run_stages(job: Job, plan: Plan, compiler: Path | None, data: Data, command: str) -> bool:
    """Returns whether the same command could do no better."""
    from tfkd.pipeline.stages.report import report_run

    target, stages = plan.target, plan.stages(job.recipe)
    tests_per_val = data.splits["test"].images / data.splits["val"].images if "test" in data.splits else 0
    if job.clock:
        job.clock.set_aside(CLOSING_SECONDS)
        job.clock.closing_scorings = 1 + tests_per_val * (TEST_PASSES + ("sparse" in stages))
    taught, outcomes, slimming = on_backend(_float_stages, (job, plan, tests_per_val), float_only=True)
    teacher = taught.beside
    job = replace(taught.job, cache=job.cache, hardware=job.hardware)
    current = outcomes["optimize"] = _kept(job, "optimize", optimize(job, [*outcomes.values()][-1], teacher, stages))
    job.terminal.note("Converting to int8, and scoring each stage.")
    shipped = to_int8(current.model, target, [], job.inputs.dataset, job.inputs.held_out_backgrounds)
    require_still_detects(shipped, current.record.val, job.guard)
    verdict = deploy(shipped, target, job.folder / "deploy", job.inputs.train[0].path, compiler)
    report_run(job, outcomes, shipped, target.name, Device.of(verdict, target), slimming, taught.record, data, command)
    return not taught.offline


def _float_stages(job: Job, plan: Plan, tests_per_val: float) -> tuple[Taught, dict[str, Outcome], Slimming | None]:
    """They may run in another process, and so they return the job as they leave it."""
    job, stages = replace(job, hardware=load_framework(float_only=True)), plan.stages(job.recipe)
    job.terminal.note(f"Training on {job.hardware.name}.")
    if plan.pretrained:
        job = job.deciding(choosing.fine_tuning(job.recipe.student, job.hardware.accelerated))
    taught = prepare_teacher(job, plan)
    job, teacher, outcomes, slimming = taught.job, taught.teacher, {}, None
    if taught.outcome:
        outcomes["teacher"] = _kept(job, "teacher", taught.outcome)
        if job.clock and not taught.outcome.model.network.foundation:
            job.clock.set_aside(tests_per_val * taught.outcome.record.scoring_seconds)
    sparsity = 0 if "pruning" in stages else job.recipe.optimize.sparsity  # for the last of these stages
    learning = TrainStudent(job, teacher, 0 if "sparse" in stages else sparsity, new=True)
    current = outcomes["student"] = _kept(job, "student", learning.run(plan.student))
    if "sparse" in stages:
        slimmed = slim(job, current, plan.target, taught.beside or as_teacher(current.model), sparsity)
        outcomes["slim"], slimming = _kept(job, "slim", slimmed.tuned), slimmed.record
    return replace(taught, job=replace(job, cache=ImageCache(), hardware=Hardware())), outcomes, slimming


def _kept(job: Job, name: str, outcome: Outcome) -> Outcome:
    if not (job.folder / name / MARKER).exists():  # else another command was given that folder as its own
        save_model(outcome.model, job.folder / name)
    return outcome

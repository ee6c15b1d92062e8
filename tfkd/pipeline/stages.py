"""The stages of a whole run, in order."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfkd.darknet.folder import save_model
from tfkd.darknet.model import DarknetModel
from tfkd.errors import UserError
from tfkd.export.check import check
from tfkd.export.targets import Target
from tfkd.pipeline.budgets import cut_for
from tfkd.pipeline.fitting import Fit, fit, planned_epochs
from tfkd.pipeline.job import Job, Outcome
from tfkd.pipeline.optimize_stage import optimize
from tfkd.pipeline.recipe import Recipe
from tfkd.pipeline.reporting import report_run
from tfkd.pipeline.run_folder import MARKER
from tfkd.pipeline.scoring import score_teacher
from tfkd.pipeline.shipping import deploy, require_still_detects, to_int8
from tfkd.pipeline.slim_stage import slim
from tfkd.report.schema import Data, Device, Report

CLOSING_SECONDS = 20  # converting, checking and drawing the report
# An estimate of where tripling the student's steps earns less than a teacher does; see docs/runs.md.
EPOCHS_WORTH_A_TEACHER = 500
TEST_PASSES = 3  # of the student: in float, optimized, and as the file


def preflight(student: DarknetModel, recipe: Recipe, target: Target, image: Path, compiler: Path | None) -> None:
    """Converts an untrained copy, cut as the trained one will be, and refuses what the target cannot run."""
    if target.kind == "cpu" and not (target.min_fps or compiler):
        return  # it runs every operator that the converter writes
    student = cut_for(student, recipe.slim, target)
    verdict = check(to_int8(student, target, [image]).content, target, "the untrained student", compiler)
    if not verdict.ok:
        reasons = "".join(f"\n  {problem}" for problem in verdict.problems)
        raise UserError(f"The student would not suit {target.name}, so it was not trained:{reasons}")


def run_stages(
    job: Job,
    stages: Sequence[str],
    teacher: DarknetModel | None,
    student: DarknetModel,
    target: Target,
    compiler: Path | None,
    data: Data,
    command: str,
) -> Report:
    outcomes: dict[str, Outcome] = {}

    def keep(name: str, outcome: Outcome) -> Outcome:
        outcomes[name] = outcome
        if not (job.folder / name / MARKER).exists():  # else another command was given that folder as its own
            save_model(outcome.model, job.folder / name)
        return outcome

    tests_per_val = data.splits["test"].images / data.splits["val"].images if "test" in data.splits else 0
    if job.clock:
        job.clock.set_aside(CLOSING_SECONDS)
        job.clock.closing_scorings = 1 + tests_per_val * (TEST_PASSES + ("sparse" in stages))
    if job.recipe.distill is None:
        job = _with_teacher_if_it_pays(job, student)
    teacher = teacher if job.recipe.distill else None
    if teacher:
        taught = fit(job, Fit("teacher", teacher)) if "teacher" in stages else score_teacher(job, teacher)
        teacher = keep("teacher", taught).model
        if job.clock:
            job.clock.set_aside(tests_per_val * taught.record.scoring_seconds)
    current, slimming = keep("student", fit(job, Fit("student", student, teacher, new=True))), None
    if "sparse" in stages:
        slimmed = slim(job, current, target, teacher or current.model)
        current, slimming = keep("slim", slimmed.tuned), slimmed.record
    current = keep("optimize", optimize(job, current, teacher))
    job.terminal.note("Converting to int8, and scoring each stage.")
    shipped = to_int8(current.model, target, [], job.inputs.dataset)
    require_still_detects(shipped, current.record.val)
    verdict = deploy(shipped, target, job.folder / "deploy", job.inputs.train[0].path, compiler)
    return report_run(job, outcomes, shipped, target.name, Device.of(verdict, target), slimming, data, command)


def _with_teacher_if_it_pays(job: Job, student: DarknetModel) -> Job:
    assert job.clock
    alone = replace(job, recipe=job.recipe.changed({"distill": False}), clock=job.clock.without("teacher"))
    epochs = planned_epochs(alone, Fit("student", student))
    if epochs >= EPOCHS_WORTH_A_TEACHER:
        return replace(job, recipe=job.recipe.changed({"distill": True}))
    job.terminal.note(
        f"teacher: skipped. These minutes give the student {epochs:.1f} epochs alone, and below "
        f"{EPOCHS_WORTH_A_TEACHER} they are better spent so. --distill trains a teacher anyway."
    )
    return alone

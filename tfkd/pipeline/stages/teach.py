"""Getting a run's teacher ready: choosing it, training it, trying it, and having it label the footage."""

import math
from dataclasses import dataclass, replace

from tfkd.darknet.model import DarknetModel
from tfkd.model.pretrained import Unreachable, dinov2_file
from tfkd.pipeline.footage import with_footage_labelled
from tfkd.pipeline.guards import is_surely_worse
from tfkd.pipeline.job import Job
from tfkd.pipeline.new_model import FOUNDATION, new_model
from tfkd.pipeline.plan import Plan
from tfkd.pipeline.plan.choosing import with_teacher_chosen
from tfkd.pipeline.plan.teaching import Decision, decide
from tfkd.pipeline.stages.learn import TrainFoundation, TrainStudent, TrainTeacher, Trial, score_teacher
from tfkd.pipeline.store import Outcome
from tfkd.report.schema import Teaching
from tfkd.teachers import Teacher, as_teacher
from tfkd.training.settings import Training

BEYOND_DOUBT = 0.9  # val mAP50
QAT_STEPS_AFTER_FEATURES = 20  # QAT has only the labels, and more steps undo what DINOv2's features taught


@dataclass(frozen=True)
class Taught:
    job: Job  # with the footage labelled, and what was decided in its recipe
    teacher: Teacher | None  # that the student follows
    outcome: Outcome | None  # of one that has a model, followed or not
    record: Teaching
    offline: bool  # it made do without a download

    @property
    def beside(self) -> Teacher | None:
        """The teacher, if it can go on teaching in the later stages."""
        return self.teacher if self.teacher and self.teacher.is_quick else None


def prepare_teacher(job: Job, plan: Plan) -> Taught:
    note, student = job.terminal.note, plan.student
    decision, offline = _decided(job, plan)
    note(decision.reason)
    has_teacher = bool(decision.new_teacher or plan.given_teacher)
    job = job.deciding({"distill": has_teacher, "distillation.feature_images": decision.feature_images})
    if decision.feature_images and not job.recipe.qat.has_length:
        job = job.deciding({"qat.steps": QAT_STEPS_AFTER_FEATURES})
    new = None
    if decision.new_teacher:
        job = replace(job, recipe=with_teacher_chosen(job.recipe, decision.new_teacher, job.inputs.train, student))
        new = _untrained(job, student)
    note(plan.described(job.recipe, new))
    stage = TrainFoundation if new and new.network.foundation else TrainTeacher
    if job.clock:
        job.clock.reshare(stage.name, stage.share if new else 0)
    teacher = outcome = val = trial = None
    if new:
        outcome = stage(job, new=True).run(new)
        teacher, val = as_teacher(outcome.model), outcome.record.val
    elif plan.given_teacher and job.inputs.model_labelled:  # val is its own work, and says nothing of it
        teacher = plan.given_teacher
    elif plan.given_teacher:
        teacher, record = score_teacher(job, plan.given_teacher)
        outcome, val = Outcome(teacher.model, record) if teacher.model else None, record.val
    if val and val.map50 < BEYOND_DOUBT and _would_teach(job, teacher) and not job.recipe.distillation.methods:
        job = _with_trial_settled(job)
        trial = Trial(job, new=True).run(student).record.val
    if job.clock:
        job.clock.reshare(Trial.name, 0)
    followed = not (val and trial and is_surely_worse(val, trial))
    if not followed:
        note("The teacher is not followed, since the student alone already scores higher on val. --method forces it.")
        teacher = None
    footage = len(job.inputs.unlabelled)
    job = with_footage_labelled(job, teacher, student.classes) if teacher else job
    labelled = job.inputs.labelled_by_teacher
    known = {
        "reason": decision.reason,
        "val": val,
        "trial_map50": trial and trial.map50,
        "footage_images": footage or len(labelled),
    }
    return Taught(job, teacher, outcome, Teaching.of(labelled, student.classes, followed=followed, **known), offline)


def _untrained(job: Job, student: DarknetModel) -> DarknetModel:
    recipe = job.recipe

    def note(text: str) -> None:
        job.terminal.note(f"teacher: {text}")

    return new_model(recipe.teacher, student.classes, job.inputs.train, recipe.seed, note, recipe.mirror)


def _decided(job: Job, plan: Plan) -> tuple[Decision, bool]:
    """And whether DINOv2 was wanted, but could not be had."""
    asked = job.inputs, plan.student, plan.given_teacher, job.hardware
    decision = decide(job.recipe, *asked, plan.may_download)
    try:
        if decision.new_teacher == FOUNDATION or decision.feature_images:
            dinov2_file()
    except Unreachable as error:
        job.terminal.note(f"warning: {error} This run goes on without it.")
        teacher = job.recipe.teacher
        teacher = teacher.model_copy(update={"network": None}) if teacher.network == FOUNDATION else teacher
        return decide(job.recipe.model_copy(update={"teacher": teacher}), *asked, may_download=False), True
    return decision, False


def _would_teach(job: Job, teacher: Teacher | None) -> bool:
    """By its own boxes or heads, which DINOv2's stored features are not."""
    return bool(job.inputs.unlabelled or (teacher and teacher.is_quick) or job.hardware.accelerated)


def _with_trial_settled(job: Job) -> Job:
    """It trains as the student will, for a twentieth as long, unless [trial] says otherwise."""
    own, settings = job.recipe.student, job.recipe.trial
    changes = own.model_dump(include=set(Training.model_fields) - settings.model_fields_set - {"steps", "epochs"})
    if not settings.has_length:
        share = Trial.share / TrainStudent.share
        changes |= {key: math.ceil(share * length) for key in ("steps", "epochs") if (length := getattr(own, key))}
    return job.deciding({f"trial.{key}": value for key, value in changes.items()})

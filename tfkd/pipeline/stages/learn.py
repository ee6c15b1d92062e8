"""Learning the task: a teacher from the labels, and a student from the labels and any teacher."""

from tfkd.pipeline.job import Job
from tfkd.pipeline.stages.stage import Stage
from tfkd.pipeline.store import StageRecord
from tfkd.report.units import points
from tfkd.teachers.darknet import DarknetTeacher
from tfkd.teachers.store import Remembering
from tfkd.teachers.teacher import Teacher

WEAK_TEACHER = 0.2  # val mAP50


class TrainTeacher(Stage):
    name, share, default_epochs, least_default_steps = "teacher", 29, 30, 6000
    network_table = "teacher"


class TrainFoundation(TrainTeacher):
    """Little of it is trained."""

    share, least_default_steps = 14, 1200


class Trial(Stage):
    """The student, briefly and alone. A teacher that cannot beat even that is not followed."""

    name, share, default_epochs, least_default_steps = "trial", 3, 5, 200
    network_table = "student"


class TrainStudent(Stage):
    name, share, default_epochs = "student", 57, 60
    network_table = "student"


def score_teacher(job: Job, teacher: Teacher) -> tuple[Teacher, StageRecord]:
    """A given teacher with the threshold that val chooses, and its val scores."""
    if isinstance(teacher, DarknetTeacher):  # as it will teach: in float, even if it has had QAT
        outcome = job.scored(teacher.model)
        teacher, record = DarknetTeacher(outcome.model), outcome.record
    else:
        threshold, record = job.score(Remembering(teacher))
        teacher = teacher.at(threshold)
    if val := record.val:
        doubt = " It will teach little: train one on this data, with `tfkd train`." if val.map50 < WEAK_TEACHER else ""
        job.terminal.note(f"teacher: val mAP50 {points(val.map50)}.{doubt}")
    return teacher, record

"""What happens around every `Stage`: its steps are planned, and it is resumed, scored and stored."""

import math
import time
import timeit
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import keras

from tfkd.console import progress_bar
from tfkd.darknet.costs import count_macs
from tfkd.darknet.folder import load_model, save_model
from tfkd.darknet.model import DarknetModel
from tfkd.data.batches import Batches
from tfkd.data.batches.features import FeatureMaps
from tfkd.data.batches.frame import window_size
from tfkd.data.checks.findings import counted
from tfkd.distillation.distiller import Distiller
from tfkd.errors import UserError
from tfkd.files import write_json
from tfkd.model.detector import as_detector
from tfkd.model.yolo_net import YoloNet
from tfkd.pipeline.backend import on_all_devices, require_agreement
from tfkd.pipeline.lessons import input_maps, live_teacher, target_maps, views_for
from tfkd.pipeline.plan.clock import BATCH_SIZES, batch_size_for
from tfkd.pipeline.progress import Reporter, Validation
from tfkd.pipeline.recipe import NewNetwork
from tfkd.pipeline.stages import STAGES
from tfkd.pipeline.stages.learn import TrainStudent
from tfkd.pipeline.stages.stage import Stage
from tfkd.pipeline.store import Outcome, StageRecord, add_plans, digest_of, read_json, read_plans
from tfkd.report.units import points
from tfkd.runtime.images import read_image
from tfkd.runtime.tiles import tiles_per_frame
from tfkd.teachers.foundation import stored_features
from tfkd.training.checkpoint import Checkpoint
from tfkd.training.in_step import InStep
from tfkd.training.optimizers import make_optimizer
from tfkd.training.pace import ENDLESS, seconds_per_step
from tfkd.training.schedule import Schedule, learning_rate
from tfkd.training.settings import Training
from tfkd.training.student import Student
from tfkd.training.trainer import Trainer

TIMED_INPUTS = 16
LEAST_STEPS = 20  # of a timed stage, and between checkpoints
LEAST_GPU_EPOCH = 1000  # steps; saving a checkpoint takes as long as fifty there
RECORD, CHECKPOINT = "stage.json", "checkpoint.npz"
_SHARED_FOLDER = "--out, on a file system that they share"


def fit(stage: Stage, model: DarknetModel) -> Outcome:
    try:
        outcome = _Fitting(stage, model).outcome()
    except _device_errors() as error:
        if keras.backend.backend() == "jax" and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise UserError(f"Training ran out of memory. Lower {stage.name}.batch_size in the recipe.") from error
    job, record = stage.job, outcome.record
    if record.val:
        job.terminal.note(f"{stage.name}: val mAP50 {points(record.val.map50)} after {counted(record.steps, 'step')}.")
    if job.clock:
        job.clock.finish(stage.name)
    return outcome


def _device_errors() -> type[Exception]:
    if keras.backend.backend() == "jax":
        from jax.errors import JaxRuntimeError

        return JaxRuntimeError
    import tensorflow as tf

    return tf.errors.ResourceExhaustedError


class _Fitting:
    """Its folder is named after all that it depends on: a stale result is never found, and never overwritten."""

    def __init__(self, stage: Stage, model: DarknetModel) -> None:
        self.stage, self.model, self.job = stage, model, stage.job
        job, recipe, teacher = stage.job, stage.job.recipe, stage.teacher
        asked = getattr(recipe, stage.name)
        batch_size = asked.batch_size or job.planned.get(f"{stage.name}.batch_size") or self._batch_size(asked)
        self.settings: Training = asked.model_copy(update={"batch_size": batch_size})
        self.choices: dict[str, Any] = {"batch_size": batch_size}
        if isinstance(asked, NewNetwork):
            self.choices["branches"] = (
                stage.new and job.hardware.accelerated if asked.branches is None else asked.branches
            )
            if views := views_for(stage, model, asked):
                self.choices["views"] = views
        self.distillation = recipe.distillation.with_methods_chosen(stage.new)
        self.learns_features = bool(
            isinstance(stage, TrainStudent) and stage.new and self.distillation.feature_images and not self.teacher
        )
        self.inputs = digest_of(
            self.settings.model_dump(include=set(Training.model_fields) - {"steps", "epochs"}),
            [
                recipe.seed,
                recipe.augmentation.model_dump(),
                job.inputs.labelled_digest,
                model,
                stage.depends_on(),
                stage.sparsity or 0,  # as JSON, 0.0 would differ from 0
                self.choices | ({"frozen": stage.frozen} if stage.frozen else {}),
            ],
            teacher and [teacher, teacher.score_threshold, job.inputs.unlabelled_digest],
            self.distillation.model_dump() if teacher or self.learns_features else None,
        )

    def _batch_size(self, settings: Training) -> int:
        job, model, clock = self.job, self.model, self.job.clock
        if settings.steps:
            return job.hardware.devices * math.ceil(BATCH_SIZES[0] / job.hardware.devices)
        network, samples = model.network, job.inputs.train or job.inputs.unlabelled
        frame_pixels = network.width * network.height
        macs_per_pixel = count_macs(network) / frame_pixels
        if clock and not settings.epochs:
            pixels = clock.nominal_seconds(self.stage.name) * job.hardware.macs_per_second / macs_per_pixel
        else:
            pixels = (settings.epochs or self.stage.default_epochs) * len(samples) * frame_pixels

        def window_pixels(size: int) -> int:
            return math.prod(window_size(network, samples, job.recipe.augmentation.window, model.tiling, size))

        return batch_size_for(pixels, window_pixels, macs_per_pixel, not job.hardware.accelerated, job.hardware.devices)

    def outcome(self) -> Outcome:
        job, name = self.job, self.stage.name
        steps = self.settings.steps or job.planned.get(f"{name}.steps") or self.planned_steps()
        job.plan(name, steps=steps, **self.choices)  # later rounds of slimming are then as long as the first
        folder = job.folder / "stages" / f"{name}-{digest_of(self.inputs, steps)}"
        require_agreement(job.hardware, _SHARED_FOLDER, folder.name, (folder / RECORD).exists())
        if (folder / RECORD).exists():
            record = StageRecord(**read_json(folder / RECORD))
            job.terminal.note(f"{name}: already done.")
            if job.clock:
                job.clock.set_aside(record.seconds)
        else:
            record = self._train(steps, folder)
            write_json(folder / RECORD, record.model_dump())
        (folder / CHECKPOINT).unlink(missing_ok=True)
        return Outcome(load_model(folder), record, folder)

    @cached_property
    def teacher(self) -> DarknetModel | None:
        return live_teacher(self.stage, self.model)

    @cached_property
    def batches(self) -> Batches:
        job, stage, started = self.job, self.stage, time.monotonic()
        train, backgrounds, features = job.inputs.train, job.inputs.backgrounds, None
        if "views" in self.choices:
            train, backgrounds, features = input_maps(job, self.model, self.choices["views"])
            if job.clock:
                job.clock.spent_within(stage.name, time.monotonic() - started)
        elif self.learns_features:
            features = target_maps(job, stage.teacher)
        return Batches(
            train,
            self.model.network,
            self.choices["batch_size"],
            job.recipe.augmentation,
            seed=job.recipe.seed * len(STAGES) + [one.name for one in STAGES].index(stage.name),
            teacher=self.teacher.network if self.teacher else None,
            model_labelled=job.inputs.pseudo_labelled,
            cache=job.cache,
            shard=(job.hardware.process, job.hardware.processes),
            backgrounds=backgrounds,
            features=features,
            tiling=self.model.tiling,
        )

    @cached_property
    def trainer(self) -> Trainer:
        stage, hardware = self.stage, self.job.hardware
        options: dict[str, Any] = {"loss": self.settings.loss, "assignment": self.settings.assignment}
        # Without XLA, which QAT's resize rules out, the host cuts windows faster.
        options["resident"] = hardware.accelerated and not stage.quantized
        with on_all_devices(hardware.distribution):
            net = Student(self.model) if self.choices.get("branches") else stage.make_net(self.model)
            net.freeze(stage.frozen)
            teacher = YoloNet(self.teacher) if self.teacher else None
            source: YoloNet | FeatureMaps | None = self.batches.features if self.learns_features else teacher
            trainer = Distiller(net, source, self.distillation, **options) if source else Trainer(net, **options)
            trainer.compile(make_optimizer(self.settings), jit_compile=False if stage.quantized else "auto")
            trainer.optimizer.build(trainer.trainable_variables)
        if hardware.mixed_precision and not stage.quantized:
            for one in filter(None, (net, teacher)):
                one.use_mixed_precision()
        return trainer

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule(partial(learning_rate, self.settings), ENDLESS)

    @cached_property
    def in_step(self) -> list[InStep]:
        """The same ones time the step and train, so that it is compiled once."""
        net = self.trainer.net
        with on_all_devices(self.job.hardware.distribution):
            return [self.schedule, *self.stage.in_step(net, self.model)]

    @cached_property
    def scorer(self) -> YoloNet:
        """A twin of the trained network, in full precision and on one device."""
        return self.stage.make_net(self.model)

    @cached_property
    def scoring_seconds(self) -> float:
        """An estimate of one pass over val."""
        inputs, detector = self.job.inputs, as_detector(self.scorer, stored_features)
        assert inputs.dataset
        val = inputs.dataset.split("val")
        # DINOv2's features of all of val are stored now, so that their time is not forgotten.
        some = val if self.model.network.foundation else val[: max(1, TIMED_INPUTS // tiles_per_frame(detector.spec))]

        def run() -> None:
            list(detector.candidates((read_image(sample.path) for sample in some), score=1))

        seconds = min(timeit.repeat(run, repeat=2, number=1))  # the first time compiles
        images = len(val) + len(inputs.held_out_backgrounds)
        return 1.5 * seconds / len(some) * images  # NMS at a low threshold and matching add the half

    def _score(self) -> Outcome:
        with on_all_devices(None):
            net = self.trainer.net
            self.scorer.set_weights((YoloNet(net.finalize()) if isinstance(net, Student) else net).get_weights())
            return self.job.scored(self.scorer)

    def planned_steps(self) -> int:
        """Remembered, so that a timed stage keeps its length when it resumes."""
        plans, epochs = read_plans(self.job.folder), self.settings.epochs
        key = f"{self.stage.name}-{digest_of(self.inputs, epochs, None if epochs else self.job.recipe.minutes)}"
        if key not in plans:
            plans[key] = self._count_steps()
            add_plans(self.job.folder, plans)
        return int(plans[key])

    def _count_steps(self) -> int:
        name, clock, per_epoch = self.stage.name, self.job.clock, self.batches.steps_per_epoch
        if self.settings.epochs:
            return self.settings.epochs * per_epoch
        if clock is None:
            return max(self.stage.default_epochs * max(per_epoch, LEAST_STEPS), self.stage.least_default_steps)
        pace = self._pace(min(15, 1 + clock.seconds_for(name) / 100))
        steps = int(clock.seconds_for(name, self.scoring_seconds) / pace)
        if steps < LEAST_STEPS:
            self.job.terminal.note(f"{name}: little is left of --minutes, so it takes just {LEAST_STEPS} steps.")
        return max(LEAST_STEPS, steps)

    def _pace(self, for_seconds: float) -> float:
        fade = self.distillation.fade_for(live=True) if self.teacher else 0
        with on_all_devices(self.job.hardware.distribution):
            if not fade:
                return seconds_per_step(self.trainer, self.batches, for_seconds, callbacks=self.in_step)
            early, late = (
                seconds_per_step(self.trainer, self.batches, for_seconds / 2, one, self.in_step)
                for one in (False, True)
            )
        return fade * early + (1 - fade) * late

    def _train(self, steps: int, folder: Path) -> StageRecord:
        job, name, checkpoint = self.job, self.stage.name, Checkpoint(folder / CHECKPOINT)
        done = checkpoint.restore(self.trainer)
        require_agreement(job.hardware, _SHARED_FOLDER, done)
        if job.clock:
            job.clock.set_aside(checkpoint.earlier_seconds)
        resuming = f", resuming after {done:,}" if done else ""
        batches = self.batches
        each = f"of {batches.batch_size} windows of {batches.width}x{batches.height}"
        job.terminal.note(
            f"{name}: {counted(steps, 'step')} {each} ({steps / batches.steps_per_epoch:.1f} epochs){resuming}."
        )
        if done < steps:
            self._take_steps(done, steps, checkpoint)
        scored, history = self._score(), checkpoint.history
        save_model(scored.model, folder)
        if scored.record.val:
            history[-1]["val_map50"] = scored.record.val.map50
        return scored.record.model_copy(update={"steps": steps, "seconds": checkpoint.seconds, "history": history})

    def _take_steps(self, done: int, steps: int, checkpoint: Checkpoint) -> None:
        net, terminal = self.trainer.net, self.job.terminal
        per_epoch = max(self.batches.steps_per_epoch, LEAST_GPU_EPOCH if self.trainer.resident else LEAST_STEPS)
        self.schedule.steps = steps
        callbacks = [*self.in_step, *self.stage.watchers(net, checkpoint.path.parent)]
        callbacks.append(Validation(lambda: self._score().record.val, self.scoring_seconds))
        with progress_bar() as bar, on_all_devices(self.job.hardware.distribution):
            self.trainer.fit(
                self.batches,
                initial_epoch=done // per_epoch,
                epochs=done // per_epoch + math.ceil((steps - done) / per_epoch),
                steps_per_epoch=per_epoch,
                callbacks=[*callbacks, checkpoint, Reporter(bar, terminal, self.stage.name, done, steps)],
                verbose=0,
            )

"""Supervised training as a keras.Model."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import keras
from keras import ops

from tfkd.darknet.network import Network
from tfkd.data.batches import Batch, Batches
from tfkd.data.batches.augmentation import Augmentation
from tfkd.data.batches.frame import Frame
from tfkd.data.dataset import Dataset, Sample
from tfkd.errors import UserError
from tfkd.evaluation.evaluate import evaluate
from tfkd.evaluation.result import Evaluation
from tfkd.model.convolution import Convolution
from tfkd.model.detector import as_detector
from tfkd.model.operations import Tensor
from tfkd.model.yolo_net import YoloNet
from tfkd.runtime.detector import Detector
from tfkd.training.feeding import ResidentImages, batches_for, fed_safely, has_accelerator, split_for
from tfkd.training.in_step import InStep
from tfkd.training.losses import Labels, Targets, label_targets, yolo_loss
from tfkd.training.predictions import Predictions, decode
from tfkd.training.schedule import Schedule
from tfkd.training.settings import AssignmentName, LossName
from tfkd.training.tf_data import BATCH_SIZE, LabelledImages, has_keras_hub_labels

_UNVARIED = Augmentation(zoom=1, stretch=1, shift=0, flip=0, splice=0, background=0, effects="none")


class _Validation(NamedTuple):
    batches: Iterator[Batch]  # for the loss: the same `steps`, again and again
    steps: int
    score: Callable[[Detector], Evaluation]  # on whole images, as `tfkd eval` does


class Trainer(keras.Model):
    """Compile it with any optimizer and `fit` it; `net` is trained in place.

    It takes a data set, `Batches`, a generator of batches, or a tf.data.Dataset in KerasHub's layout, whose boxes are
    in `bounding_box_format`. Each term of the loss is a metric. With `resident`, which is the default on a GPU,
    the images of `Batches` stay on the device and the step cuts its own windows.
    """

    def __init__(
        self,
        net: YoloNet,
        loss: LossName = "diou",
        assignment: AssignmentName | None = None,
        resident: bool | None = None,
        bounding_box_format: str = "yxyx",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.net = net
        self.loss_name, self.assignment = loss, assignment
        self.bounding_box_format = bounding_box_format
        self.resident = has_accelerator() if resident is None else resident
        self.term_means: dict[str, keras.metrics.Mean] = {}
        self.track_terms(("objectness", "class", "box"))
        self.length = self.add_weight((), keras.initializers.Constant(math.inf), trainable=False, name="length")
        self.start = self.add_weight((), "zeros", trainable=False, name="start")  # the optimizer's steps before those
        # Hidden from Keras's tracking.
        self._traced = SimpleNamespace(callbacks=[], images=None, validation=None, specs={})
        self.built = True

    def track_terms(self, names: Iterable[str]) -> None:
        for name in names:
            self.term_means[name] = keras.metrics.Mean(name=name)

    @property
    def variables(self) -> list[keras.Variable]:
        """On JAX, a step sees only these."""
        return [*super().variables, *self.callback_state]

    @property
    def callback_state(self) -> list[keras.Variable]:
        return [variable for callback in self._traced.callbacks for variable in callback.state]

    def progress(self, ahead: float = 0) -> Tensor:
        """The share of the steps that are done: of a `Schedule`'s, or else of `fit`'s."""
        return (ops.cast(self.optimizer.iterations, "float32") - self.start + ahead) / self.length

    def fit(
        self, x: Any = None, *arguments: Any, callbacks: Any = None, validation_data: Any = None, **options: Any
    ) -> Any:
        """`Batches` go on from the optimizer's step count. Unless it is a generator, validation gives `val_map50`."""
        callbacks = list(callbacks or ())
        for callback in callbacks:  # Keras knows which way is better only for its own metrics
            if (getattr(callback, "monitor", None), getattr(callback, "mode", None)) == ("val_map50", "auto"):
                callback.mode = "max"
        if _are_samples(x):
            x = self._batches(x, batch_size=options.pop("batch_size", None) or BATCH_SIZE)
        elif has_keras_hub_labels(x):
            images = self._labelled_images(x)
            options |= {"steps_per_epoch": options.get("steps_per_epoch") or images.steps(), "shuffle": False}
            x = images.batches(self._frame)
        self._traced.validation = validation = self._validation(validation_data, options.get("validation_steps"))
        if validation:
            validation_data, options["validation_steps"] = validation.batches, validation.steps
        if isinstance(x, Batches):
            options = {"steps_per_epoch": x.steps_per_epoch, "shuffle": False} | options
        steps = options.get("epochs", 1) * (options.get("steps_per_epoch") or math.inf)
        resumed = options.get("initial_epoch", 0) * (options.get("steps_per_epoch") or 0)
        start = max(0, int(self.optimizer.iterations.numpy()) - resumed)
        start, steps = next(((0, one.steps) for one in callbacks if isinstance(one, Schedule)), (start, steps))
        self.start.assign(start)
        self.length.assign(steps)
        if isinstance(x, Batches):
            x.vary_for(steps)
            x = self._fed_from(x, callbacks)
        in_step = [callback for callback in callbacks if isinstance(callback, InStep)]
        if in_step != self._traced.callbacks:
            self._traced.callbacks, self.train_function = in_step, None
        if options.get("verbose") == 0 and all(map(_ignores_steps, callbacks)):
            lengths = {"epochs": options.get("epochs", 1), "steps": options.get("steps_per_epoch"), "verbose": 0}
            callbacks = _WithoutStepLogs(callbacks, add_history=True, model=self, **lengths)
        options |= {"callbacks": callbacks, "validation_data": fed_safely(validation_data)}
        return super().fit(self._traced_for("train_function", x), *arguments, **options)

    def evaluate(self, x: Any = None, *arguments: Any, **options: Any) -> Any:
        """The loss and its terms, and last `map50`, unless `x` is a generator."""
        within_fit = options.get("_use_cached_eval_dataset")
        validation = self._traced.validation if within_fit else self._validation(x, options.get("steps"))
        if validation and not within_fit:
            x, options["steps"] = validation.batches, validation.steps
        logs = super().evaluate(self._traced_for("test_function", x), *arguments, **options)
        if not validation:
            return logs
        map50 = validation.score(as_detector(self.net)).map50
        return logs | {"map50": map50} if isinstance(logs, dict) else [*logs, map50]

    def train_step(self, *arguments: Any) -> Any:
        """Keras's own step, between what the callbacks add to it. JAX passes its state first."""
        *state, data = arguments
        with self.variables_from(state):
            data = self.with_pixels(data)
            notes = [callback.before_update(self) for callback in self._traced.callbacks]
            responses = self._stem_responses(data[0])
        is_input = self.net.network.foundation and "features" in data[1]
        result = super().train_step(*state, ((data[0], data[1]["features"]), data[1]) if is_input else data)
        logs, *state = result if state else [result]
        with self.variables_from(state):
            for callback, note in zip(self._traced.callbacks, notes, strict=True):
                callback.after_update(self, note)
            # Pixels are far from zero on average, so each update moves the first layer's mean by more than a running
            # average can follow. Until the rate had fallen, the network would score tens of points too low.
            for (layer, now), (_, before) in zip(self._stem_responses(data[0]), responses, strict=True):
                layer.mean.assign(layer.mean + now - before)
        return (logs, *state) if state else logs

    @contextmanager
    def variables_from(self, state: list[Any]) -> Iterator[None]:
        """Lets variables be read and assigned within a step. On JAX, `state` holds its one state, and is updated."""
        if not state:
            yield
            return
        groups = [self.trainable_variables, self.non_trainable_variables, self.metrics_variables]
        if len(state[0]) > len(groups):  # a test step has no optimizer
            groups.insert(2, self.optimizer.variables)
        with keras.StatelessScope(list(zip(*map(keras.tree.flatten, (groups, state)), strict=True))) as scope:
            yield
        state[0] = tuple([scope.get_current_value(variable) for variable in group] for group in groups)

    def _stem_responses(self, images: Tensor) -> list[tuple[Convolution, Tensor]]:
        """What the first convolution, and any branch of it, makes of the images' mean brightness."""
        stem, brightness = self.net.convolutions.get("0"), ops.mean(ops.cast(images[:, ::8, ::8], "float32"))
        layers = stem._flatten_layers() if stem and stem.trainable else []
        layers = [layer for layer in layers if layer.conv.batch_normalize]
        return [(layer, brightness * ops.sum(layer.kernel, axis=(0, 1, 2))) for layer in layers]

    def with_pixels(self, data: tuple[Any, Labels]) -> tuple[Tensor, Labels]:
        return (self._traced.images.cut(data[0]), data[1]) if isinstance(data[0], dict) else data

    def call(self, images: Tensor, training: bool = False) -> Any:
        return self.net(images, training=training)

    def targets(self, predictions: Predictions, labels: Labels) -> Targets:
        return label_targets(predictions, labels, self.loss_name, self.assignment)

    def loss_terms(self, outputs: Any, labels: Labels) -> dict[str, Tensor]:
        predictions = decode(outputs, self.net.network.heads)
        return yolo_loss(predictions, self.targets(predictions, labels), self.loss_name)

    def save(self, *arguments: Any, **options: Any) -> None:
        """Saves the network alone, which is also what `keras.callbacks.ModelCheckpoint` then writes."""
        self.net.save(*arguments, **options)

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Tensor:
        terms = self.loss_terms(y_pred, y)
        for name, value in terms.items():
            self.term_means[name].update_state(value)
        return sum(terms.values()) + sum(self.losses)

    @property
    def _teacher_network(self) -> Network | None:
        teacher = getattr(self, "teacher", None)
        return None if teacher is None else teacher.network

    @property
    def _frame(self) -> Frame:
        return Frame.shared_by(self.net.network, self._teacher_network or self.net.network)

    def _batches(self, data: Dataset | Sequence[Sample], **options: Any) -> Batches:
        return batches_for(self.net.to_darknet(), data, self._teacher_network, **options)

    def _labelled_images(self, data: Any) -> LabelledImages:
        images, spec = LabelledImages(data, self.net.classes, self.bounding_box_format), self.net.to_darknet().spec
        if spec.tiling and images.sizes != {(spec.width, spec.height)}:
            raise UserError(
                "This model sees images in tiles, and a tf.data.Dataset's would be shrunk whole. "
                f"Give tiles of {spec.width}x{spec.height}, or a data set from `read_dataset`."
            )
        return images

    def _validation(self, data: Any, steps: int | None) -> _Validation | None:
        classes = self.net.classes
        if has_keras_hub_labels(data):
            images = self._labelled_images(data)
            steps = steps or images.steps()
            return _Validation(images.batches(self._frame, steps), steps, partial(images.scored, steps))
        if _are_samples(data):
            data = self._batches(split_for(classes, data, "val"), augmentation=_UNVARIED)
        if not isinstance(data, Batches):
            return None
        steps = steps or data.steps_per_epoch
        batches = (data.batch(step) for step in itertools.cycle(range(steps)))
        return _Validation(batches, steps, lambda detector: evaluate(detector, data.samples, classes))

    def _traced_for(self, function: str, data: Any) -> Any:
        """Given a second shape, TensorFlow would trace the step with open ones, and the loss needs them fixed."""
        data = fed_safely(data)
        spec = getattr(data, "element_spec", None)
        if self._traced.specs.get(function, spec) != spec:
            setattr(self, function, None)
        self._traced.specs[function] = spec
        return data

    def _fed_from(self, batches: Batches, callbacks: list[keras.callbacks.Callback]) -> Iterator[Any]:
        first_step = int(self.optimizer.iterations.numpy())
        if batches.effects or not self.resident:
            return batches.stream(first_step)
        if not (self._traced.images and self._traced.images.batches is batches):
            self._traced.images = ResidentImages(batches)
        callbacks.insert(0, self._traced.images)
        return self._traced.images.plans(first_step)


class _WithoutStepLogs(keras.callbacks.CallbackList):
    """Keras would fetch every step's losses from the device, for nobody."""

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        pass


def _are_samples(data: Any) -> bool:
    if isinstance(data, str | Path):
        raise UserError(f"{data}: `fit` and `evaluate` take data that is read. Give tfkd.keras.read_dataset of it.")
    return isinstance(data, Dataset) or (isinstance(data, Sequence) and bool(data) and isinstance(data[0], Sample))


def _ignores_steps(callback: keras.callbacks.Callback) -> bool:
    hooks = ("on_batch_end", "on_train_batch_end")
    return all(
        getattr(getattr(callback, hook), "__func__", None) is getattr(keras.callbacks.Callback, hook) for hook in hooks
    )

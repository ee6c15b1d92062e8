"""A recipe: every setting of every stage, as a TOML file."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import tomli_w
from pydantic import BeforeValidator, Field, PositiveInt, ValidationError
from pydantic_core import ErrorDetails

from tfkd.data.batches.augmentation import Augmentation
from tfkd.distillation.settings import Distillation
from tfkd.errors import UserError, suggest
from tfkd.files import read_toml
from tfkd.pipeline.networks import as_name
from tfkd.resources import RECIPES, find
from tfkd.settings import Settings
from tfkd.training.settings import Training

FORMAT_VERSION = 1


class NewNetwork(Training):
    """What is left unset is chosen from the target and the data."""

    network: Annotated[str | None, BeforeValidator(as_name)] = None  # a keras.Model too
    size: tuple[PositiveInt, PositiveInt] | None = None
    channels: Literal[1, 3] | None = None
    heads: tuple[PositiveInt, ...] | None = Field(default=None, min_length=1)  # the strides of those to keep
    tiles: bool | None = None
    init: str | None = None
    frozen: int = Field(default=0, ge=0)  # so many of the first layers do not learn
    branches: bool | None = None  # a Student's; by default on a GPU, where they cost little
    views: PositiveInt | None = None  # how many views of the images a [dinov2] layer's features are stored for, in all


class FineTuning(Training):
    learning_rate: float = Field(default=3e-3, gt=0)


class Pruning(Training):
    learning_rate: float = Field(default=6e-4, gt=0)  # more would shake loose what the student had settled


class QuantizationAware(Training):
    optimizer: Literal["muon", "adam", "sgd"] = "adam"
    learning_rate: float = Field(default=3e-5, gt=0)  # batch norm is folded away, and no longer steadies the network
    weight_decay: float = Field(default=0.0, ge=0)


class Slim(Settings):
    ratio: float | None = Field(default=None, ge=0, lt=1)
    parameters: PositiveInt | None = None
    keep_share: float = Field(default=0.1, ge=0, le=1)
    multiple: PositiveInt | None = None  # of every layer's width; the target's if unset
    rounds: int = Field(default=1, ge=1, le=20)
    alpha: float | None = Field(default=None, gt=0)


class Optimize(Settings):
    sparsity: float = Field(default=0.3, ge=0, lt=1)


class Recipe(Settings):
    format_version: Literal[1] = 1
    seed: int = Field(default=0, ge=0, lt=2**31)
    minutes: float | None = Field(default=None, gt=0, le=1e6)
    classes: tuple[str, ...] | None = None
    distill: bool | None = None  # whether `run` has a teacher; if unset, where that pays
    augmentation: Augmentation = Augmentation()
    distillation: Distillation = Distillation()
    slim: Slim = Slim()
    optimize: Optimize = Optimize()
    # The stages that train:
    teacher: NewNetwork = NewNetwork()
    trial: Training = Training()
    student: NewNetwork = NewNetwork()
    sparse: FineTuning = FineTuning()
    finetune: FineTuning = FineTuning()
    pruning: Pruning = Pruning()
    qat: QuantizationAware = QuantizationAware()

    @property
    def mirror(self) -> bool:
        return self.augmentation.flip != 0

    def changed(self, changes: Mapping[str, Any]) -> Recipe:
        """With other values for keys such as "student.size". None leaves a key as it is."""
        values = self.model_dump(exclude_unset=True)
        if changes.get("minutes") is not None:  # a length in the recipe would win over it
            for stage in [key for key in values if isinstance(getattr(self, key), Training)]:
                values[stage] |= {"steps": None, "epochs": None}
                values[stage].pop("views", None)
        for dotted, value in changes.items():
            table, _, key = dotted.rpartition(".")
            if value is not None:
                (values.setdefault(table, {}) if table else values)[key] = value
                if key == "epochs":
                    values[table].pop("steps", None)  # they would win over it
        return _validated(values, "")

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump(exclude_none=True))


def load_recipe(name_or_path: str | Path | None) -> Recipe:
    """A shipped recipe by name, the user's own file, or the defaults."""
    if name_or_path is None:
        return Recipe()
    path = find(name_or_path, RECIPES, ".toml", "recipe of that name")
    return _validated(read_toml(path, FORMAT_VERSION), f"{path}: ")


def _validated(values: dict[str, Any], prefix: str) -> Recipe:
    try:
        return Recipe(**values)
    except ValidationError as error:
        raise UserError(prefix + _explain(error.errors()[0])) from error


def _explain(error: ErrorDetails) -> str:
    *tables, last = (part for part in error["loc"] if isinstance(part, str))
    key = ".".join([*tables, last])
    if error["type"] != "extra_forbidden":
        return f"{key} = {error['input']!r}: {error['msg'].replace('Input should', 'it should')}."
    table = getattr(Recipe(), tables[0]) if tables else Recipe()
    return f"unknown key {key!r}. {suggest(last, type(table).model_fields)}"

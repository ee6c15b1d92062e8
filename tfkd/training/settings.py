"""How a stage trains."""

from typing import Literal

from pydantic import Field

from tfkd.settings import Settings

LossName = Literal["diou", "darknet", "squared"]
AssignmentName = Literal["aligned", "anchors"]


class Training(Settings):
    """A stage's length is `steps` if set, else `epochs`, else its share of the time budget."""

    steps: int | None = Field(default=None, ge=1)
    epochs: int | None = Field(default=None, ge=1)
    batch_size: int | None = Field(default=None, ge=2, le=4096)  # if unset, from the stage's length and the hardware
    loss: LossName = "diou"
    assignment: AssignmentName | None = None  # if unset, task-aligned for `diou`
    optimizer: Literal["muon", "adam", "sgd"] = "muon"
    learning_rate: float = Field(default=1e-2, gt=0)
    momentum: float = Field(default=0.9, ge=0, lt=1)
    weight_decay: float = Field(default=0.03, ge=0)
    schedule: Literal["linear", "steps", "constant"] = "linear"
    warmup: float = Field(default=0.03, ge=0, le=1)  # as a share of all steps

    @property
    def has_length(self) -> bool:
        return bool(self.steps or self.epochs)

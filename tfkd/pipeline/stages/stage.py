"""What a stage of training says about itself. `fitting` plans its steps, resumes, scores and stores it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from tfkd.darknet.model import DarknetModel
from tfkd.pipeline.job import Job
from tfkd.pipeline.store import Outcome
from tfkd.teachers.teacher import Teacher

if TYPE_CHECKING:
    from keras.callbacks import Callback

    from tfkd.model.yolo_net import YoloNet
    from tfkd.training.in_step import InStep


@dataclass(frozen=True)
class Stage:
    name: ClassVar[str]  # its table in the recipe
    share: ClassVar[float]  # of --minutes, beside the other stages'
    default_epochs: ClassVar[int]
    least_default_steps: ClassVar[int] = 0  # where what it needs depends little on the number of images
    network_table: ClassVar[str | None] = None  # that describes its network, if it is the first to train that
    quantized: ClassVar[bool] = False  # which rules out XLA and mixed precision

    job: Job
    teacher: Teacher | None = None
    sparsity: float = 0  # that magnitude pruning reaches within these steps
    new: bool = False  # the model has not been trained yet

    @property
    def frozen(self) -> int:
        """How many of the first layers do not learn."""
        return getattr(self.job.recipe, self.network_table).frozen if self.network_table else 0

    def run(self, model: DarknetModel) -> Outcome:
        """Trains, or goes on from the last epoch, or returns what an earlier run finished."""
        from tfkd.pipeline.fitting import fit

        return fit(self, model)

    def make_net(self, model: DarknetModel) -> YoloNet:
        from tfkd.model.yolo_net import YoloNet

        return YoloNet(model)

    def in_step(self, net: YoloNet, model: DarknetModel) -> list[InStep]:
        """What acts within each compiled step."""
        from tfkd.optimization.pruning import WHILE_LEARNING, MagnitudePruning

        return [MagnitudePruning(net, self.sparsity, ramp=WHILE_LEARNING)] if self.sparsity else []

    def watchers(self, net: YoloNet, folder: Path) -> list[Callback]:
        return []

    def depends_on(self) -> Any:
        """JSON values that decide its result, other than the model, the data, the teacher and its own table."""
        return None

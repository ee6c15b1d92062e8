"""What is decided before training: the stages here, the networks in `choosing`, slimming's `budgets`, the `clock`."""

from dataclasses import dataclass

from tfkd.darknet.model import DarknetModel
from tfkd.export.targets import Target
from tfkd.pipeline.plan.budgets import needs_slimming
from tfkd.pipeline.recipe import Recipe
from tfkd.runtime.tiles import tiles_per_frame
from tfkd.teachers.teacher import Teacher


@dataclass(frozen=True)
class Plan:
    """Of a whole run. Whether a teacher is trained is decided last, by `teaching`, once the hardware is known."""

    target: Target
    student: DarknetModel  # untrained
    given_teacher: Teacher | None = None
    may_download: bool = True
    pretrained: bool = False  # the run itself chose to start the student from ImageNet's weights

    def stages(self, recipe: Recipe) -> list[str]:
        """All that may run."""
        too_large = needs_slimming(self.student.network, recipe.slim, self.target, tiles_per_frame(self.student.spec))
        return [
            *(["teacher"] if not self.given_teacher and recipe.distill is not False else []),
            *(["trial"] if recipe.distill is not False else []),
            "student",
            *(slim_stages(recipe) if too_large else []),
            *optimize_stages(recipe, after_training=True),
        ]

    def described(self, recipe: Recipe, new_teacher: DarknetModel | None) -> str:
        def named(network: str | None, model: DarknetModel) -> str:
            return f"{network} at {model.network.width}x{model.network.height}x{model.network.channels}"

        stages, steps = self.stages(recipe), []
        if new_teacher:
            steps.append(f"train the teacher {named(recipe.teacher.network, new_teacher)}")
        verb = "distil" if recipe.distill or recipe.distillation.feature_images else "train"
        student = f"{verb} the student {named(recipe.student.network, self.student)}"
        steps.append(f"{student} from the given teacher" if self.given_teacher else student)
        if "sparse" in stages:
            steps.append("slim it")
        if recipe.optimize.sparsity:
            steps.append(f"prune {recipe.optimize.sparsity:.0%} of its weights")
        return f"Plan: {', '.join(steps)}, train it for int8 (QAT), and convert it for {self.target.name}."


def slim_stages(recipe: Recipe) -> list[str]:
    return ["sparse", "finetune"] * recipe.slim.rounds


def optimize_stages(recipe: Recipe, after_training: bool = False) -> list[str]:
    """After other training, pruning happens within that, unless the recipe gives it a length of its own."""
    apart = not after_training or recipe.pruning.has_length
    return ["pruning", "qat"] if recipe.optimize.sparsity and apart else ["qat"]

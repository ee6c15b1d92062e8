"""Channel pruning: a model in, a narrower model out."""

from tfkd.slimming.budget import Budget, cut_to_fit, require_reachable
from tfkd.slimming.groups import prunable_layers
from tfkd.slimming.ratio import cut_by_ratio, faded_ratio

__all__ = ["Budget", "cut_by_ratio", "cut_to_fit", "faded_ratio", "prunable_layers", "require_reachable"]

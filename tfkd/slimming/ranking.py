"""Which channels matter: a group is as important as the largest |γ| in it."""

from dataclasses import dataclass

import numpy as np

from tfkd.darknet.model import DarknetModel
from tfkd.slimming.groups import ChannelGroups


@dataclass(frozen=True, eq=False)
class Ranking:
    groups: ChannelGroups
    by_family: tuple[np.ndarray, ...]  # each family's groups, the most important first
    order: np.ndarray  # the family of every group that can go, the most important group first

    def kept(self, counts: np.ndarray) -> dict[int, np.ndarray]:
        """For each layer, a mask [C] of the channels that stay when each family keeps its best `counts`."""
        stays = np.ones(self.groups.count, bool)
        for family, count in zip(self.by_family, counts, strict=True):
            stays[family[count:]] = False
        return {index: stays[groups] for index, groups in self.groups.of_layer.items()}


def importances(model: DarknetModel, groups: ChannelGroups) -> np.ndarray:
    """[groups]"""
    importance = np.zeros(groups.count)
    for index, layer in model.weights.items():
        if layer.norm:
            np.maximum.at(importance, groups.of_layer[index], np.abs(layer.norm.gamma))
    return importance


def rank(model: DarknetModel, groups: ChannelGroups, prices: np.ndarray | None = None) -> Ranking:
    """With `prices` [families], of one group each, the order is by γ² for the price."""
    importance = importances(model, groups)
    by_family = tuple(family[np.argsort(-importance[family], kind="stable")] for family in groups.families)
    # Among equal γ, as in an untrained network, all layers lose the same share.
    places = np.concatenate([np.arange(size) / size for size in groups.sizes])
    families = np.repeat(np.arange(len(by_family)), groups.sizes)
    worth = importance[np.concatenate(by_family)] ** 2 / (1 if prices is None else prices[families])
    return Ranking(groups, by_family, families[np.lexsort((places, -worth))])

"""SlimYOLOv3's selection: one threshold on |γ| for the whole network, and a safety share for each layer."""

import numpy as np

from tfkd.darknet.model import DarknetModel
from tfkd.errors import UserError
from tfkd.slimming.cutting import cut
from tfkd.slimming.groups import find_groups
from tfkd.slimming.ranking import importances, rank
from tfkd.slimming.widths import KEEP_SHARE, least_counts, rounded_up


def cut_by_ratio(model: DarknetModel, ratio: float, keep_share: float = KEEP_SHARE, multiple: int = 1) -> DarknetModel:
    """Removes the weakest `ratio` of the prunable channels, less those that `keep_share` and `multiple` save."""
    if not 0 <= ratio < 1:
        raise UserError(f"The ratio is {ratio}. It is the share of channels to cut, from 0 to below 1, as in 0.5.")
    groups = find_groups(model.network)
    if not groups.families:
        raise UserError("No channel can be cut: they are chosen by batch norm. Slim the model before it is optimized.")
    weakest_first = (ranking := rank(model, groups)).order[::-1]
    channels_so_far = np.cumsum(groups.spans.sum(axis=1)[weakest_first])
    below_threshold = weakest_first[channels_so_far <= round(ratio * channels_so_far[-1])]
    counts = groups.sizes - np.bincount(below_threshold, minlength=len(groups.families))
    safe_counts = np.maximum(counts, least_counts(groups, keep_share, multiple))
    return cut(model, ranking, rounded_up(groups, safe_counts, multiple))


def faded_ratio(model: DarknetModel) -> float:
    """The share of the prunable channels whose γ is 0, as is that of every channel tied to them."""
    groups = find_groups(model.network)
    importance, channels = importances(model, groups), groups.spans.sum(axis=1)
    faded = np.array([np.count_nonzero(importance[family] == 0) for family in groups.families])
    return float(faded @ channels / (groups.sizes @ channels))

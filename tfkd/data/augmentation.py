"""How training images are varied."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from tfkd.settings import Settings

if TYPE_CHECKING:
    import albumentations

MIN_VISIBILITY = 0.4  # a box with less of its area in view is dropped


class Augmentation(Settings):
    window: float | None = Field(
        default=None, gt=0, le=1
    )  # its side as a share of the frame's; chosen from the boxes if unset
    focus: float = Field(default=0.8, ge=0, le=1)  # the chance that a view is placed on an object
    zoom: float = Field(default=1.3, ge=1, le=4)  # up to this factor, in or out
    flip: float = Field(default=0.5, ge=0, le=1)
    splice: float = Field(default=0.8, ge=0, le=1)  # the chance that a window is stitched from four images
    mixup: float = Field(default=0.0, ge=0, le=1)
    mixup_alpha: float = Field(default=1.5, gt=0)
    effects: Literal["none", "light", "thesis"] = "light"


def effects_pipeline(settings: Augmentation, channels: int) -> albumentations.Compose:
    """Takes `image`, and `bboxes` [N, 4] with their `rows`, of which it keeps those still in view."""
    import albumentations as A

    transforms = []
    if settings.effects == "light":
        transforms = [A.RandomBrightnessContrast(0.1, 0.25, p=0.8)]
        if channels == 3:
            transforms.append(A.HueSaturationValue(5, 25, 0, p=0.5))
    elif settings.effects == "thesis":
        transforms = [
            A.ColorJitter(0.6, 0.6, 0.6, 0.5, p=0.4),  # Albumentations' hue ends at 0.5, half the colour circle
            A.OneOf([A.Affine((0.9, 1.1), (-0.0625, 0.0625), rotate=(-20, 20)), A.Affine(shear=(-15, 15))], p=0.5),
            A.Blur(p=0.1),
            A.CLAHE(p=0.1),
            A.Posterize(p=0.1),
        ]
        if channels == 3:
            transforms += [A.ToGray(p=0.1), A.ChannelShuffle(p=0.05)]
    moves_pixels = settings.effects == "thesis"
    boxes = A.BboxParams("pascal_voc", label_fields=["rows"], min_visibility=MIN_VISIBILITY) if moves_pixels else None
    return A.Compose(transforms, bbox_params=boxes, is_check_shapes=False)

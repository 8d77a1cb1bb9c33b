"""How a network is trained, as data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from nnunet_ext.training.intensity import NNUNET_INTENSITY, IntensityChange
from nnunet_ext.training.schedule import polynomial, steady


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The defaults are nnU-Net's. Explicit settings override a recipe.

    Attributes:
        decay: The learning rate's factor, given the share of the budget spent.
        pace: A second factor, given the number of steps taken.
        rotate_and_scale: Use nnU-Net's spatial augmentation. Every recipe flips.
        intensity: The changes of intensity, each with its probability.
        foreground_share: The share of a batch that is centred on a labelled voxel.
        patch_size: As (z, y, x), in place of the planned one.
        batch_size: In place of the planned one.
        passes: Train for this many epochs, each one pass over the training cases.
    """

    optimiser: Literal["sgd", "adamw", "muon"] = "sgd"
    learning_rate: float = 1e-2
    weight_decay: float = 3e-5
    decay: Callable[[float], float] = polynomial
    pace: Callable[[int], float] = steady
    rotate_and_scale: bool = True
    intensity: tuple[tuple[float, IntensityChange], ...] = NNUNET_INTENSITY
    foreground_share: float = 0.33
    patch_size: tuple[int, int, int] | None = None
    batch_size: int | None = None
    passes: int | None = None

"""The rule that relabels a tiny predicted enhancing tumour (ET) as non-enhancing core.

BraTS gives Dice 0 for a single false ET voxel in a case without ET, so dropping small predictions pays. The
voxels stay in the tumour core, which leaves TC and WT as they were.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

THRESHOLDS_MM3 = (0, 10, 25, 50, 100, 200, 300, 500, 750, 1000)


def core_label(regions: Mapping[str, Sequence[int]]) -> int | None:
    """The value that a tiny ET becomes, or None where the regions are not BraTS's."""
    enhancing, core = set(regions.get("ET", ())), set(regions.get("TC", ()))
    return min(core - enhancing) if enhancing and enhancing < core else None


def is_tiny(volumes_mm3: ArrayLike, threshold_mm3: float) -> np.ndarray:
    """Which predictions the rule relabels. A threshold of 0 turns it off."""
    return np.asarray(volumes_mm3) < threshold_mm3


def fit_threshold(volumes_mm3: ArrayLike, dice_kept: ArrayLike, dice_relabelled: ArrayLike) -> int:
    """The smallest of `THRESHOLDS_MM3` that gives the best mean ET Dice on these cases.

    Never fit it on the cases that it is then scored on: it could only ever look like a gain.
    """
    gains = np.asarray(dice_relabelled) - np.asarray(dice_kept)
    return max(THRESHOLDS_MM3, key=lambda threshold: round(gains[is_tiny(volumes_mm3, threshold)].sum(), 9))

"""Training for patients who lack a sequence."""

import numpy as np
from torch import Tensor

from nnunet_ext.training.intensity import to_device


def drop_sequences(images: Tensor, sequences: int, probability: float, rng: np.random.Generator) -> Tensor:
    """Set each of the first `sequences` channels of each patch to 0 with `probability`, but never all.

    The channels after them, a cascade's masks, stay.
    """
    kept = np.ones(images.shape[:2], np.float32)
    for patch in kept:
        patch[:sequences] = rng.random(sequences) >= probability
        if not patch[:sequences].any():
            patch[rng.integers(sequences)] = 1
    return images * to_device(kept, images.device).view(*kept.shape, *[1] * (images.ndim - 2))

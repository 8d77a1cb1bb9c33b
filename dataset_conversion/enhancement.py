"""Notice a mask whose numbers are swapped, by what defines enhancing tumour: it is bright after contrast."""

from collections.abc import Mapping

import numpy as np

from dataset_conversion.labels import LabelScheme, Tissue

_SAMPLES_PER_SIDE = 16
_MIN_VOXELS = 20
_DARKER_SHARE = 0.8


def sample_of(box: tuple[slice, ...]) -> tuple[slice, ...]:
    """Some thousand voxels, spread evenly over the box around a tumour."""
    return tuple(
        slice(side.start, side.stop, max(1, (side.stop - side.start) // _SAMPLES_PER_SIDE)) for side in box
    )


def contradicts(scheme: LabelScheme, labels: np.ndarray, images: Mapping[str, np.ndarray]) -> bool | None:
    """Whether another tissue enhances far more than the one called enhancing; None if nothing tells.

    `labels` and the `images`, by sequence, are the same sample of voxels.
    """
    masks = {tissue: labels == value for value, tissue in scheme.tissues.items()}
    masks = {tissue: mask for tissue, mask in masks.items() if np.count_nonzero(mask) >= _MIN_VOXELS}
    enhancing = masks.pop(Tissue.ENHANCING, None)
    if enhancing is None or not masks or "T1ce" not in images:
        return None

    def outshone(sequence: str, other: np.ndarray) -> bool:
        image = images.get(sequence)
        return image is not None and np.mean(image[enhancing] < np.median(image[other])) > _DARKER_SHARE

    # Blood is bright too, but is so before contrast as well.
    return any(outshone("T1ce", other) and not outshone("T1", other) for other in masks.values())

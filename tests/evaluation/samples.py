"""Generated masks, and writing them as files."""

import numpy as np
import SimpleITK as sitk
from scipy.ndimage import gaussian_filter

SPACINGS = [(1.0, 1.0, 1.0), (0.6, 1.0, 1.0), (5.0, 0.45, 0.7)]


def blobs(seed, shape=(26, 34, 30), smoothness=2.0, share=0.1):
    """Random islands that fill `share` of the image, and may touch its edges."""
    field = gaussian_filter(np.random.default_rng(seed).normal(size=shape), smoothness, mode="wrap")
    return field > np.quantile(field, 1 - share)


def mask_pair(seed):
    """By turns a close prediction, an unrelated one, a far one, and scattered voxels."""
    truth = blobs(seed)
    prediction = [
        np.roll(truth, 1, seed % 3) ^ blobs(seed + 100, share=0.01),
        blobs(seed + 100, smoothness=4),
        np.pad(blobs(seed + 100, (8, 10, 9), share=0.4), [(0, 18), (24, 0), (0, 21)]),
        blobs(seed + 100, smoothness=0, share=0.001),
    ][seed % 4]
    return truth, prediction


def tumour(values=(1, 2, 3), shift=0):
    """Nested cubes with the values of core, oedema and enhancing tumour."""
    core, oedema, enhancing = values
    labels = np.zeros((16, 18, 20), np.uint8)
    labels[2:12, 2:12, 2:12] = oedema
    labels[4:10, 4:10, 4:10] = enhancing
    labels[6:8, 6:8, 6:8] = core
    return np.roll(labels, shift, axis=0)


def save(path, labels, spacing=(1.0, 1.0, 1.0), origin=(0.0, 0.0, 0.0), direction=None):
    """`labels` is indexed [z, y, x]; the geometry is in SimpleITK's x, y, z."""
    image = sitk.GetImageFromArray(labels)
    image.SetSpacing(spacing)
    image.SetOrigin(origin)
    if direction:
        image.SetDirection(direction)
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(image, str(path))

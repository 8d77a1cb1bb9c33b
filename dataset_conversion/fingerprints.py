"""Recognise the same image under another name, number type, compression, padding or orientation."""

import numpy as np
import xxhash

from dataset_conversion.geometry import UNCHANGED, bounding_box, to_lps
from dataset_conversion.images import Volume

_SAMPLES_PER_SIDE = 40


def fingerprints(volume: Volume) -> set[str]:
    """Hashes of an even sample of the voxels inside the empty margin. An image of one value has none.

    One is in anatomical order, for reoriented copies, and one as stored, for copies with a falsified header.
    """
    inside = volume.stored[bounding_box(volume.stored, background=volume.stored[0, 0, 0])]
    step = max(1, min(inside.shape) // _SAMPLES_PER_SIDE)
    digests = set()
    for turn in {UNCHANGED, to_lps(volume.grid)}:
        sample = np.ascontiguousarray(volume.scale(turn.apply(inside)[::step, ::step, ::step]), np.float32)
        if sample.size and sample.min() < sample.max():
            digests.add(xxhash.xxh3_128_hexdigest(sample.data, seed=sample.shape[0]))
    return digests

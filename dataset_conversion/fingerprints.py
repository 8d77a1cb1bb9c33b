"""Recognise the same image under another name, number type, compression, padding or orientation."""

import numpy as np
import xxhash

from dataset_conversion.geometry import UNCHANGED, bounding_box, to_lps
from dataset_conversion.images import Volume


def fingerprints(volume: Volume) -> set[str]:
    """Hashes of the image without its empty margin. An image of one value has none: it is nobody's.

    One is in anatomical order, for reoriented copies, and one as stored, for copies with a falsified header.
    """
    background = volume.stored.flat[0]
    stored = volume.stored[bounding_box(volume.stored, background)]
    if not stored.size or stored.min() == stored.max():
        return set()
    values = volume.scale(stored)
    return {_digest(turn.apply(values)) for turn in {UNCHANGED, to_lps(volume.grid)}}


def _digest(values: np.ndarray) -> str:
    return xxhash.xxh3_128_hexdigest(np.ascontiguousarray(values, np.float32).data, seed=values.shape[0])

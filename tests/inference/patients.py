"""Generated patients to segment."""

from tests.conversion.downloads import LPS, image, save
from tests.inference.models import CHANNELS

CASE, NEXT = "BraTS2021_00000", "BraTS2021_00001"


def patient(folder, names=CHANNELS, affine=LPS):
    return {
        sequence: save(folder / f"{name}.nii.gz", image(CASE, channel), affine)
        for channel, (sequence, name) in enumerate(zip(CHANNELS, names, strict=True))
    }

"""One module for each layout. To add a dataset, subclass `Source` and list it in `SOURCES`."""

from dataset_conversion.cases import Choices, Identity
from dataset_conversion.listing import Listing
from dataset_conversion.sources import table
from dataset_conversion.sources.base import Source
from dataset_conversion.sources.brats2021 import Brats2021
from dataset_conversion.sources.brats2023 import Brats2023
from dataset_conversion.sources.egd import Egd
from dataset_conversion.sources.msd import Msd
from dataset_conversion.sources.ucsf import UcsfPdgm
from dataset_conversion.sources.upenn import UpennGbm

SOURCES: tuple[type[Source], ...] = (Brats2021, Brats2023, Msd, UcsfPdgm, UpennGbm, Egd)
FORMATS = (*(name for source in SOURCES for name in source.formats), table.FORMAT)


def identify(name: str) -> Identity | None:
    """What a name tells, if it is an ID of any known source."""
    return next(filter(None, (source(Listing(), Choices()).identify(name) for source in SOURCES)), None)

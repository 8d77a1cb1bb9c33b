"""BraTS 2018, 2019, 2020 and 2021."""

import re
from typing import ClassVar

from dataset_conversion.cases import LABEL, Identity, ImageFile
from dataset_conversion.listing import Scan
from dataset_conversion.sources.base import Claim, Source


class Brats2021(Source):
    formats = ("brats2018", "brats2019", "brats2020", "brats2021")
    id_pattern = (
        r"brats(?P<year>18|19)_(?P<subject>[a-z0-9]+_[a-z0-9]+)_(?P<scan>\d)"
        r"|brats20_(?P<cohort>training|validation|testing)_(?P<index>\d{3})"
        r"|brats2021_(?P<number>\d{5})"
    )
    roles: ClassVar = {"t1": "T1", "t1ce": "T1ce", "t2": "T2", "flair": "FLAIR", "seg": LABEL}

    def identity(self, match: re.Match[str]) -> Identity:
        if match["number"]:
            name = f"BraTS2021_{match['number']}"
            return Identity(name, name, "BraTS2021", "brats2021", alias=f"BraTS-GLI-{match['number']}")
        if match["index"]:
            name = f"BraTS20_{match['cohort'].title()}_{match['index']}"
            return Identity(name, name, "BraTS2020", "brats2021")
        subject = match["subject"].upper().replace("WASHU", "WashU")  # the one site not in capitals
        patient = f"Brats18_{subject}" if match["year"] == "18" else f"BraTS19_{subject}"
        name, source = f"{patient}_{match['scan']}", f"BraTS20{match['year']}"
        return Identity(name, patient, source, "brats2021", alias=f"BraTS19_{subject}")

    def claims(self, scan: Scan) -> list[Claim]:
        # The label of BraTS20_Training_355 is called W39_1998.09.19_Segm.
        if scan.stem.lower().endswith("_segm") and (identity := self.identify(scan.folder.name)):
            return [Claim(identity, LABEL, ImageFile(scan.path), rank=-1)]
        return super().claims(scan)

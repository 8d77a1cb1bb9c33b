"""Count the patients that datasets share, as `convert` links them. It needs only the published tables.

python -m benchmarks.overlap BraTS2021_MappingToTCIA.xlsx UCSF-PDGM-metadata_v5.csv BraTS21-17_Mapping.csv
"""

import sys
from pathlib import Path

from benchmarks.harness import report
from dataset_conversion.mappings import read_mappings
from dataset_conversion.patients import link_patients


def main() -> None:
    tcia, ucsf, editions = map(Path, sys.argv[1:])

    def listed(table: Path, source: str) -> set:
        return {one for row in read_mappings([table]).rows for one in row if one.source == source}

    cohorts = {f"BraTS{year}": listed(editions, f"BraTS{year}") for year in (2018, 2019, 2020, 2021)}
    cohorts["BraTS2021, all cohorts"] = listed(tcia, "BraTS2021")
    others = {"UPENN-GBM": listed(tcia, "UPENN-GBM"), "UCSF-PDGM": listed(ucsf, "UCSF-PDGM")}
    mappings = read_mappings([tcia, ucsf, editions])
    rows = []
    for name, cohort in cohorts.items():
        cases = list(cohort.union(*others.values()))
        linked = link_patients(cases, {case.name for case in cases}, mappings, {})
        patients = {linked.of_case[case.name] for case in cohort}
        shared = {
            other: len(patients & {linked.of_case[case.name] for case in ids})
            for other, ids in others.items()
        }
        rows.append({"source": name, "cases": len(cohort), **shared, "in doubt": len(linked.doubtful)})
    report("Patients in common", rows)


if __name__ == "__main__":
    main()

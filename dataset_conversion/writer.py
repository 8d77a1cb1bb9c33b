"""Lay converted cases out as an nnU-Net raw dataset, with its descriptions."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from dataset_conversion.case_files import Converted, Job
from dataset_conversion.labels import dataset_labels
from dataset_conversion.manifest import CASES, HEADERS, LEFT_OUT
from dataset_conversion.partition import Partition
from dataset_conversion.staging import Staging
from dataset_conversion.tables import write_csv


def write_dataset(
    staging: Staging, cases: Sequence[Converted], parts: Partition, left_out: Mapping[str, str]
) -> None:
    """Fill the staging's draft with the cases that are not `left_out`."""
    draft = staging.draft
    kept = [one.job for one in cases if one.case.name not in left_out]
    splits = dict.fromkeys(parts.train, "train") | dict.fromkeys(parts.test, "test")
    rows = [_row(job, parts.patients[job.case.name], splits.get(job.case.name, "unlabelled")) for job in kept]
    write_csv(pd.DataFrame(rows), draft / CASES)
    write_csv(pd.DataFrame(sorted(left_out.items()), columns=["case", "reason"]), draft / LEFT_OUT)
    _write_json({one.case.name: one.source_header for one in cases}, draft / HEADERS)
    _write_json(parts.folds, draft / "splits_final.json")
    description = {
        "channel_names": {str(channel): name for channel, name in enumerate(kept[0].case.images)},
        **dataset_labels(kept[0].dataset_scheme),
        "numTraining": len(parts.train),
        "file_ending": ".nii.gz",
        "overwrite_image_reader_writer": "SimpleITKIOWithReorient",
        "description": f"Converted by nnunet-ext from {', '.join(sorted({job.case.source for job in kept}))}",
    }
    _write_json(description, draft / "dataset.json")
    for job in kept:
        suffix = "Tr" if job.case.name in parts.train else "Ts"
        targets = {name: draft / f"images{suffix}" / name for name in job.image_names}
        if job.case.label:
            targets[job.label_name] = draft / f"labels{suffix}" / f"{job.case.name}.nii.gz"
        for name, target in targets.items():
            target.parent.mkdir(exist_ok=True)
            (staging.cases / name).rename(target)


def _row(job: Job, patient: str, split: str) -> dict[str, str]:
    case = job.case
    return {
        "case": case.name,
        "patient": patient,
        "source": case.source,
        "split": split,
        **{sequence: str(file.path) for sequence, file in case.images.items()},
        "label": str(case.label or ""),
        "label_origin": case.label_origin,
        "label_scheme": job.source_scheme.name if job.source_scheme else "",
    }


def _write_json(content: object, path: Path) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n")

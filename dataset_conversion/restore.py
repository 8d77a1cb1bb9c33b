"""Predictions back in their source's labels, grid and orientation, and packed for a challenge."""

import tempfile
import zipfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from dataset_conversion.errors import InputError
from dataset_conversion.geometry import reorientation
from dataset_conversion.images import (
    NIFTI_SUFFIX,
    Volume,
    as_mask,
    grid_of,
    header_from_hex,
    mask_values,
    read_volume,
    relabel,
    write_volume,
)
from dataset_conversion.json_files import read_json
from dataset_conversion.labels import SCHEMES, LabelScheme, scheme_named, scheme_of_dataset, translation
from dataset_conversion.locations import dataset_folder
from dataset_conversion.manifest import HEADERS, read_cases
from dataset_conversion.parallel import attempt_all
from dataset_conversion.sources import identify
from dataset_conversion.summary import counted, fault_list

_CONVERT = "Make the dataset with `nnunet-ext convert`."

_WHOLE_TUMOUR = SCHEMES["egd"]


@dataclass(frozen=True)
class _Prediction:
    path: Path
    case: str
    source: str | None
    scheme: LabelScheme
    """The one to restore to."""
    header: str | None
    """The source's, for a case of the dataset. A new case keeps the grid of its prediction."""

    @property
    def file_name(self) -> str:
        return f"{self.case}.nii.gz"


def restore(
    predictions: Path | str,
    dataset_id: int | str,
    output: Path | str,
    *,
    labels: str | None = None,
    submission: bool = False,
    overwrite: bool = False,
    log: Callable[[str], object] = print,
) -> list[Path]:
    """Write `output/<ID>.nii.gz` for each prediction, and with `submission` a zip for each BraTS source.

    `labels` names a scheme to write in place of the sources' own. Returns the files written: all, or none.
    """
    predictions, output = Path(predictions), Path(output)
    dataset = dataset_folder("nnUNet_raw", dataset_id)
    scheme = scheme_of_dataset(read_json(dataset / "dataset.json", _CONVERT))
    rows = {row["case"]: row for row in read_cases(dataset).to_dict("records")}
    found = _find(
        predictions,
        rows,
        read_json(dataset / HEADERS, _CONVERT),
        scheme,
        scheme_named(labels) if labels else None,
    )
    archives = _archives(found, rows, scheme) if submission else {}
    names = [*(one.file_name for one in found), *archives]
    if output.resolve() == predictions.resolve() or output.resolve().is_relative_to(dataset.resolve()):
        raise InputError(
            f"{output} holds the predictions or belongs to the dataset. Give -o a folder of its own."
        )
    if not overwrite and (taken := [name for name in names if (output / name).exists()]):
        raise InputError(f"{output / taken[0]} exists already. Give -o another folder, or pass --overwrite.")

    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".restoring-", dir=output) as scratch:
        draft = Path(scratch)
        outcomes = attempt_all(lambda one: _restore_one(one, scheme, draft), found, "Restoring")
        faults = {
            one.case: str(o) for one, o in zip(found, outcomes, strict=True) if isinstance(o, InputError)
        }
        if faults:
            raise InputError(
                f"Nothing was written, because of {counted(len(faults), 'faulty file')}:{fault_list(faults)}"
            )
        for name, members in archives.items():
            with zipfile.ZipFile(draft / name, "w") as archive:
                for member in members:
                    archive.write(draft / member.file_name, member.file_name)
        for name in names:
            (draft / name).replace(output / name)
    for target, count in Counter(one.scheme.name for one in found).items():
        log(f"Wrote {counted(count, 'mask')} to {output}: {scheme_named(target).legend}")
    for loss, count in Counter(
        loss for losses in outcomes if isinstance(losses, list) for loss in losses
    ).items():
        log(f"In {counted(count, 'mask')}, {loss}")
    trained_on = {row["patient"] for row in rows.values() if row["split"] == "train"}
    for name, members in archives.items():
        log(f"Packed {counted(len(members), 'mask')} in {output / name}")
        if seen := sum(one.case in rows and rows[one.case]["patient"] in trained_on for one in members):
            log(f"  Its score will be too good: the patients of {counted(seen, 'mask')} are in training")
    return [output / name for name in names]


def _find(
    folder: Path,
    rows: Mapping[str, Mapping[str, str]],
    headers: Mapping[str, str],
    dataset_scheme: LabelScheme,
    wanted: LabelScheme | None,
) -> list[_Prediction]:
    paths = [path for path in sorted(folder.glob("[!.]*")) if NIFTI_SUFFIX.search(path.name)]
    if not paths:
        raise InputError(
            f"{folder} holds no .nii.gz predictions. Give the output folder of nnUNetv2_predict."
        )
    trained_on = {row["label_scheme"] for row in rows.values() if row["split"] == "train"}
    only_scheme = next(iter(trained_on)) if len(trained_on) == 1 else None
    found: dict[str, _Prediction] = {}
    for path in paths:
        case = NIFTI_SUFFIX.sub("", path.name)
        if case in rows:
            source, scheme = rows[case]["source"], rows[case]["label_scheme"] or None
        elif identity := identify(case):
            case, source = identity.name, identity.source
            siblings = (row["label_scheme"] for row in rows.values() if row["source"] == source)
            scheme = next(siblings, identity.scheme) or None
        else:
            source, scheme = None, only_scheme
        target = (
            _WHOLE_TUMOUR if dataset_scheme == _WHOLE_TUMOUR else wanted or (scheme and scheme_named(scheme))
        )
        if not target:
            raise InputError(
                f"Nothing tells which label scheme {path.name} should get. Name one with --labels."
            )
        if wanted and wanted != target:
            raise InputError("This dataset has only the whole tumour, which is always 1. Leave --labels out.")
        if case in found:
            raise InputError(f"{found[case].path} and {path} are both predictions of {case}. Move one away.")
        found[case] = _Prediction(path, case, source, target, headers.get(case))
    return list(found.values())


def _archives(
    found: Sequence[_Prediction], rows: Mapping[str, Mapping[str, str]], scheme: LabelScheme
) -> dict[str, list[_Prediction]]:
    """The masks for each challenge, by the name of their zip file."""
    if scheme == _WHOLE_TUMOUR:
        raise InputError("BraTS scores TC and ET, which this dataset lacks. Leave --submission out.")
    archives: dict[str, list[_Prediction]] = {}
    for one in found:
        identity = identify(one.case)
        if identity and identity.source.startswith("BraTS"):
            if identity.scheme and one.scheme != SCHEMES[identity.scheme]:
                raise InputError(
                    f"The challenge scores {one.case} as {identity.scheme}, not {one.scheme.name}. "
                    f"Pass --labels {identity.scheme}."
                )
            archives.setdefault(f"{identity.source}.zip", []).append(one)
    if not archives:
        raise InputError("--submission needs predictions that are named by BraTS IDs, and there are none.")
    predicted = {one.case for one in found}
    labelled = {case for case, row in rows.items() if row["split"] != "unlabelled"}
    for members in archives.values():
        # imagesTs also holds the held-out training cases, which the challenge does not ask for.
        members[:] = [member for member in members if member.case not in labelled] or members
        sources = {member.source for member in members}
        cohort = {
            case for case, row in rows.items() if row["source"] in sources and row["split"] == "unlabelled"
        }
        if cohort & predicted and (missing := sorted(cohort - predicted)):
            raise InputError(
                f"The submission would lack {', '.join(missing)}. Predict all of imagesTs first."
            )
    return archives


def _restore_one(one: _Prediction, scheme: LabelScheme, folder: Path) -> list[str]:
    """Write one mask, and say which predicted tissues its source has no label for."""
    remedy = "Give the predictions as nnU-Net wrote them for this dataset."
    mask = as_mask(read_volume(one.path), scheme, remedy)
    numbers = translation(scheme, one.scheme)
    losses = [
        f"{scheme.tissues[value].value} became {numbers[value]}, as {one.scheme.name} has no label for it"
        for value in mask_values(mask)
        if scheme.tissues[value] not in one.scheme.tissues.values()
    ]
    header = header_from_hex(one.header) if one.header else mask.header
    grid = grid_of(header, one.path)
    turn = reorientation(mask.grid, grid)
    if turn is None:
        raise InputError(f"{one.path} ({mask.grid}) does not lie on its source's grid ({grid}). {remedy}")
    voxels = turn.apply(relabel(mask, numbers).stored).astype("uint8")
    write_volume(Volume(one.path, header, grid, voxels), folder / one.file_name)
    return losses

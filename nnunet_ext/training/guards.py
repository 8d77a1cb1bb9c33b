"""Refusals that keep a training from spoiling an earlier one, or from using plans that are out of date."""

import json
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from dataset_conversion.errors import InputError
from dataset_conversion.json_files import read_json
from dataset_conversion.locks import lock
from nnunet_ext.training.record import read_record
from nnunet_ext.training.settings import PLANS_KEY

ORIGIN_KEY = "derived_from"  # in derived plans: the plans of nnU-Net's own making whose data they use

_OF_THE_DATASET = ("transpose_forward", "image_reader_writer", "foreground_intensity_properties_per_channel")
_OF_A_CONFIGURATION = ("data_identifier", "spacing", "normalization_schemes", "use_mask_for_norm")


def only_process_in(fold: Path) -> AbstractContextManager[object]:
    refusal = f"Another process is training or validating {fold}. Wait for it, or stop it and add --c."
    return lock(fold / "fold.lock", refusal)


def has_checkpoints(fold: Path) -> bool:
    return any(fold.glob("checkpoint_*.pth"))


def has_results(model: Path) -> bool:
    return any(map(_has_own_results, model.glob("fold_*")))


def _has_own_results(fold: Path) -> bool:
    """A fold's validation is still compared after its weights were deleted to save space."""
    return has_checkpoints(fold) or (fold / "validation").exists()


def refuse_to_restart(fold: Path) -> None:
    if has_checkpoints(fold):
        raise InputError(
            f"{fold} already holds checkpoints. Add --c to go on, or remove the folder to start again."
        )


def refuse_other_cases(fold: Path, training: Sequence[str], validation: Sequence[str]) -> None:
    """Under other folds, weights would be validated on cases that they were trained on."""
    record = read_record(fold) if _has_own_results(fold) else {}
    for key, cases in (("validation_cases", validation), ("training_cases", training)):
        if moved := set(record.get(key, cases)) ^ set(cases):
            raise InputError(
                f"{fold} was trained under other folds than splits_final.json now has: see {min(moved)}. "
                "Restore the folds, which that folder's run.json lists, or move the folder away."
            )


def refuse_other_partition(model: Path, splits: Path) -> None:
    """A new fold completes the earlier ones only if those still have the cases of their training."""
    for number, split in enumerate(read_json(splits) if splits.exists() else ()):
        refuse_other_cases(model / f"fold_{number}", split["train"], split["val"])


def refuse_other_plans(model: Path, trained_with: Path, plans: Mapping[str, Any]) -> None:
    """All folds of a model share one plans file, so it must not change once any has results."""
    if not (trained_with.exists() and has_results(model)):
        return
    if _essence(read_json(trained_with)) != _essence(plans):
        raise InputError(
            f"{model} was trained with other plans under the name {plans['plans_name']}. "
            "Give the new plans another --name, or move that folder away. The old ones are its plans.json."
        )


def refuse_other_checkpoint(path: Path, trained_with: Mapping[str, Any], plans: Mapping[str, Any]) -> None:
    """The shared file does not prove it: a fold may be copied in, or its plans replaced before it saved."""
    if _essence(trained_with) != _essence(plans):
        raise InputError(
            f"{path} was trained with other plans than {plans['plans_name']} now holds. "
            "Restore those, which are in its init_args, or move the fold away."
        )


def refuse_other_labels(model: Path, description: Mapping[str, Any]) -> None:
    """All folds share one dataset.json too, which says what the network's inputs and outputs mean."""
    if not ((model / "dataset.json").exists() and has_results(model)):
        return
    before = read_json(model / "dataset.json")
    for key in ("labels", "regions_class_order", "channel_names"):
        if before.get(key) != description.get(key):
            raise InputError(
                f"{model} was trained with other {key} than the dataset now has. "
                "Restore them from its dataset.json, or move that folder away."
            )


def refuse_stale_plans(preprocessed: Path, plans: Mapping[str, Any]) -> None:
    """Prediction preprocesses as the plans say, so they must still describe the data that training reads."""
    origin = preprocessed / f"{plans.get(ORIGIN_KEY)}.json"
    if origin.exists() and _preprocessing(read_json(origin)) != _preprocessing(plans):
        raise InputError(
            f"The dataset has been planned again since {plans['plans_name']} was derived from {origin.stem}. "
            "Derive new plans with `nnunet-ext plan`."
        )


def _essence(plans: Mapping[str, Any]) -> dict[str, Any]:
    """As in a file, without the names of a folder that may move, or the setting that only saves memory."""
    settings = plans.get(PLANS_KEY, {}) | {"checkpointing": None}
    return json.loads(json.dumps({**plans, "dataset_name": None, "plans_name": None, PLANS_KEY: settings}))


def _preprocessing(plans: Mapping[str, Any]) -> list[Any]:
    configurations = [c for c in plans["configurations"].values() if "spacing" in c]
    return [
        [plans.get(key) for key in _OF_THE_DATASET],
        [[configuration.get(key) for key in _OF_A_CONFIGURATION] for configuration in configurations],
    ]

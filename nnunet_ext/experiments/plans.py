"""Plans files that carry settings and share their parent's preprocessed data."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nnunetv2.experiment_planning.experiment_planners.network_topology import get_pool_and_conv_props

from dataset_conversion.errors import InputError
from dataset_conversion.json_files import read_json
from dataset_conversion.locations import dataset_folder, dataset_folders
from nnunet_ext.files import write_json
from nnunet_ext.training.geometry import in_array_order
from nnunet_ext.training.guards import ORIGIN_KEY, refuse_other_plans
from nnunet_ext.training.settings import PLANS_KEY, Settings

_NOT_PLANS = ("dataset", "dataset_fingerprint", "splits_final")

# What nnU-Net's planners use. They are set on instances, which need the raw dataset.
_SMALLEST_FEATURE_MAP = 4
_MOST_FEATURES = 320
_RESIDUAL_BLOCKS = (1, 3, 4, 6)  # and 6 in every deeper stage


def derive_plans(
    dataset: int | str, name: str, chosen: Mapping[str, Any], *, parent: str = "nnUNetPlans"
) -> Path:
    """Write the plans `name`: `parent` with the `chosen` settings on top of any that it has."""
    if not re.fullmatch(r"[A-Za-z0-9]+([_-][A-Za-z0-9]+)*", name):
        raise InputError(
            f"--name {name!r} must be letters and digits, joined by single hyphens or underscores."
        )
    folder = dataset_folder("nnUNet_preprocessed", dataset)
    plans = _read_plans(folder, parent)
    inherited = plans.get(PLANS_KEY, {})
    if "epochs" in chosen or "minutes" in chosen:  # either replaces the parent's length
        inherited = {key: value for key, value in inherited.items() if key not in ("epochs", "minutes")}
    settings = Settings.parse({**inherited, **chosen})

    for configuration in plans["configurations"].values():
        if len(configuration.get("patch_size", ())) == 2:
            continue
        if settings.batch_size:
            configuration["batch_size"] = settings.batch_size
        if settings.patch_size and {"spacing", "architecture"} <= configuration.keys():
            _set_patch_size(configuration, in_array_order(settings.patch_size, plans))
        elif settings.patch_size:  # it inherits the patch together with the network planned for it
            configuration.pop("patch_size", None)
    plans["plans_name"] = name
    plans.setdefault(ORIGIN_KEY, parent)
    plans[PLANS_KEY] = settings.model_dump(mode="json", exclude_unset=True)

    path = folder / f"{name}.json"
    _refuse_to_replace(path, plans)
    write_json(path, plans)
    return path


def _read_plans(folder: Path, name: str) -> dict[str, Any]:
    available = sorted(path.stem for path in folder.glob("*.json") if path.stem not in _NOT_PLANS)
    if name not in available:
        remedy = (
            f"Choose from: {', '.join(available)}" if available else "Run nnUNetv2_plan_and_preprocess first"
        )
        raise InputError(f"There are no plans {name!r} in {folder}. {remedy}.")
    return read_json(folder / f"{name}.json")


def _refuse_to_replace(path: Path, plans: dict[str, Any]) -> None:
    if path.stem in _NOT_PLANS or (path.exists() and PLANS_KEY not in read_json(path)):
        raise InputError(f"{path} is one of nnU-Net's own files. Choose another --name.")
    for results in dataset_folders("nnUNet_results", plans["dataset_name"]):
        for model in results.glob(f"*__{path.stem}__*"):
            refuse_other_plans(model, path, plans)


def _set_patch_size(configuration: dict[str, Any], patch_size: Sequence[int]) -> None:
    """Plan the U-Net for this patch as nnU-Net would have, rounding the patch up to one that it can halve."""
    _, strides, kernels, rounded, _ = get_pool_and_conv_props(
        configuration["spacing"], patch_size, _SMALLEST_FEATURE_MAP, 999999
    )
    stages = len(strides)
    if stages < 3:
        raise InputError(
            "--patch-size is too small: nnU-Net's U-Net must be able to halve it twice. Try 32 32 32."
        )
    configuration["patch_size"] = [int(side) for side in rounded]
    network = configuration["architecture"]["arch_kwargs"]
    features = network["features_per_stage"]
    network.update(
        n_stages=stages,
        strides=strides,
        kernel_sizes=kernels,
        features_per_stage=[
            min(features[0] * 2**stage, max(_MOST_FEATURES, *features)) for stage in range(stages)
        ],
        n_conv_per_stage_decoder=_resized(network["n_conv_per_stage_decoder"], stages - 1),
    )
    if "n_conv_per_stage" in network:
        network["n_conv_per_stage"] = _resized(network["n_conv_per_stage"], stages)
    else:
        blocks = network["n_blocks_per_stage"]
        network["n_blocks_per_stage"] = _resized([*blocks, *_RESIDUAL_BLOCKS[len(blocks) :]], stages)


def _resized(values: Sequence[int], length: int) -> list[int]:
    return [values[min(index, len(values) - 1)] for index in range(length)]

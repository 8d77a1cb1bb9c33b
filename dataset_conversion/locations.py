"""Where nnU-Net keeps a dataset, found without importing nnU-Net."""

import os
from pathlib import Path
from typing import Literal

from dataset_conversion.errors import InputError

Store = Literal["nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results"]


def store_root(store: Store) -> Path:
    """The folder that one of nnU-Net's three environment variables names."""
    value = os.environ.get(store)
    if not value:
        raise InputError(f"{store} is not set. Point it at a folder: export {store}=/path/to/{store}")
    return Path(value)


def dataset_folders(store: Store, dataset: int | str) -> list[Path]:
    """The folders in `store` that belong to a dataset, given by its ID or its full name."""
    name = str(dataset)
    prefix = f"Dataset{int(name):03d}_" if name.isdecimal() else None
    folders = sorted(path for path in store_root(store).glob("Dataset*") if path.is_dir())
    return [path for path in folders if (path.name.startswith(prefix) if prefix else path.name == name)]


def dataset_folder(store: Store, dataset: int | str) -> Path:
    """The one folder of a dataset in `store`."""
    folders = dataset_folders(store, dataset)
    if len(folders) > 1:
        names = " and ".join(folder.name for folder in folders)
        raise InputError(f"{names} in {store_root(store)} share one ID. Move all but one away.")
    if not folders:
        remedy = {
            "nnUNet_raw": f"nnunet-ext convert DOWNLOAD -d {dataset}",
            "nnUNet_preprocessed": f"nnUNetv2_plan_and_preprocess -d {dataset}",
            "nnUNet_results": f"nnunet-ext run {dataset} --trainers TRAINER",
        }[store]
        raise InputError(f"There is no dataset {dataset} in {store_root(store)}. Make it with: {remedy}")
    return folders[0]

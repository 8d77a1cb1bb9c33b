"""Which nnU-Net this plugin works with. Its trainer's interface changes between minor versions."""

from importlib.metadata import PackageNotFoundError, version

from dataset_conversion.errors import InputError
from nnunet_ext import __version__

NNUNET = "2.8"


def installed(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "(not installed)"


def versions() -> dict[str, str]:
    """Of the packages that decide what a training computes."""
    others = ("nnunetv2", "torch", "monai", "batchgeneratorsv2", "numpy")
    return {"nnunet-ext": __version__} | {name: installed(name) for name in others}


def require_supported_nnunet() -> None:
    found = installed("nnunetv2")
    if found.split(".")[:2] != NNUNET.split("."):
        raise InputError(
            f"nnunetv2 {found} is not supported: nnunet-ext {__version__} needs {NNUNET}. "
            f"Install that: pip install 'nnunetv2=={NNUNET}.*'"
        )

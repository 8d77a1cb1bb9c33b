"""nnU-Net's own programs, which do all the training and predicting."""

import shutil
import sysconfig

from dataset_conversion.errors import InputError
from nnunet_ext.versions import require_supported_nnunet


def program(name: str) -> str:
    """One of nnU-Net's programs in this Python environment, whatever comes first on the PATH."""
    require_supported_nnunet()
    for scheme in (sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user")):
        if found := shutil.which(name, path=sysconfig.get_path("scripts", scheme)):
            return found
    raise InputError(f"{name} is not in {sysconfig.get_path('scripts')}. Install it: pip install nnunetv2")

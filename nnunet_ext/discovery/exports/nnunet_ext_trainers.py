"""The module that nnU-Net imports when it looks for a trainer.

It unloads this module afterwards, and classes defined here would then stop pickling: only re-export.
"""

from dataset_conversion.errors import InputError
from nnunet_ext.versions import require_supported_nnunet

try:
    require_supported_nnunet()
except InputError as error:
    raise SystemExit(f"Error: {error}") from None

from nnunet_ext.trainers import TRAINERS

globals().update(TRAINERS)

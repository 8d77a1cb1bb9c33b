"""The module that nnU-Net imports when it looks for a trainer.

It unloads this module afterwards, and classes defined here would then stop pickling: only re-export.
"""

from nnunet_ext.trainers import TRAINERS

globals().update(TRAINERS)

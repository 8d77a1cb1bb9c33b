"""Tells nnU-Net where the trainers are. A `.start` file calls `register` whenever Python starts.

So this module imports nothing that Python has not already loaded.
"""

import os

VARIABLE = "nnUNet_extTrainer"
FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "exports")  # noqa: PTH100, PTH118, PTH120


def register() -> None:
    """Add our folder after the user's own, so that theirs are searched first."""
    folders = [folder for folder in os.environ.get(VARIABLE, "").split(os.pathsep) if folder]
    if FOLDER not in folders:
        os.environ[VARIABLE] = os.pathsep.join([*folders, FOLDER])

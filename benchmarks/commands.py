"""How long the commands take to answer, and the packages to import: `python -m benchmarks.commands`."""

import subprocess
import sys
from functools import partial

from benchmarks.harness import median_seconds, report
from nnunet_ext.programs import program

COMMANDS = ("--help", "convert --help", "segment --help", "trainers")
MODULES = (
    "dataset_conversion.convert",
    "nnunet_ext.evaluation.folders",
    "nnunet_ext.comparison.compare",
    "nnunet_ext.inference.segmenter",
    "nnunet_ext.trainers",
    "nnunetv2.training.nnUNetTrainer.nnUNetTrainer",
)

if __name__ == "__main__":
    lines = {"python, with the start-up hook": [sys.executable, "-c", ""]}
    lines |= {f"nnunet-ext {command}": [program("nnunet-ext"), *command.split()] for command in COMMANDS}
    lines |= {f"import {module}": [sys.executable, "-c", f"import {module}"] for module in MODULES}
    seconds = median_seconds(
        {name: partial(subprocess.run, line, check=True, capture_output=True) for name, line in lines.items()}
    )
    report("Whole processes", [{"command": name, "seconds": value} for name, value in seconds.items()])

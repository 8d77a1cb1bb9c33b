import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from nnunet_ext.cli.app import app
from tests.run import fake_nnunet
from tests.waiting import wait_until


class Lab:
    """A raw dataset with two folds, and fake nnU-Net programs that record their calls."""

    def __init__(self, root):
        self.root = root
        self.raw, self.data, self.results = (
            root / f"nnUNet_{store}" / fake_nnunet.DATASET for store in ("raw", "preprocessed", "results")
        )
        self.compared = []
        self.raw.mkdir(parents=True)
        (self.raw / "dataset.json").write_text(json.dumps({"numTraining": 5, "file_ending": ".nii.gz"}))
        halves = fake_nnunet.CASES[:2], fake_nnunet.CASES[2:]
        splits = [{"train": train, "val": val} for train, val in (halves, halves[::-1])]
        (self.raw / "splits_final.json").write_text(json.dumps(splits))

    def program(self, name):
        path = self.root / name
        if not path.exists():
            path.write_text(f"#!{sys.executable} -S\n{Path(fake_nnunet.__file__).read_text()}")
            path.chmod(0o755)
        return str(path)

    def compare(self, dataset, **options):
        self.compared.append((dataset, options))
        return SimpleNamespace(verdict=["No detectable difference."], report=self.results / "report.html")

    def prepare(self, **derived):
        """Stock plans with their data, and for each keyword a plans file with those settings."""
        fake_nnunet.preprocess(self.data)
        (self.data / "dataset.json").write_text((self.raw / "dataset.json").read_text())
        (self.data / "nnUNetPlans.json").write_text(json.dumps(fake_nnunet.PLANS))
        for name, settings in derived.items():
            (self.data / f"{name}.json").write_text(json.dumps({**fake_nnunet.PLANS, "nnunet_ext": settings}))

    def order(self, job, order):
        (self.root / "orders").mkdir(exist_ok=True)
        (self.root / "orders" / job).write_text(order)

    def run(self, line):
        result = CliRunner().invoke(app, ["run", *line.split()], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    def calls(self, field="command"):
        """The calls since this was last asked."""
        path = self.root / "calls"
        lines = path.read_text().splitlines() if path.exists() else []
        path.unlink(missing_ok=True)
        return [json.loads(line)[field] for line in lines]

    def wait_for_hang(self):
        wait_until((self.root / "hanging").exists)


@pytest.fixture
def lab(tmp_path, monkeypatch):
    lab = Lab(tmp_path)
    for folder in (lab.raw, lab.data, lab.results):
        monkeypatch.setenv(folder.parent.name, str(folder.parent))
    monkeypatch.setattr("nnunet_ext.experiments.workload.program", lab.program)
    monkeypatch.setattr("nnunet_ext.experiments.local._POLL_SECONDS", 0.01)
    monkeypatch.setattr("nnunet_ext.experiments.runner.compare", lab.compare)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    return lab

import errno
import os

import pytest
from typer.testing import CliRunner

from dataset_conversion.errors import InputError
from nnunet_ext.cli.app import app, main
from nnunet_ext.experiments.demo import run_demo
from nnunet_ext.trainers import TRAINERS


def test_trainers_are_listed_with_a_line_each():
    lines = [line.split(maxsplit=1) for line in CliRunner().invoke(app, ["trainers"]).output.splitlines()]
    assert [name for name, _ in lines] == list(TRAINERS)
    assert len({description for _, description in lines}) == len(TRAINERS)


@pytest.mark.parametrize("name", ["thesis.tex", "demo.txt"])
def test_the_demo_keeps_out_of_a_folder_with_other_contents(tmp_path, name):
    (tmp_path / name).write_text("/data/BraTS")
    with pytest.raises(InputError, match="new or empty folder"):
        run_demo(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_any_command_gives_the_remedy_for_a_full_disk(monkeypatch):
    def write():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("nnunet_ext.cli.app.app", write)
    with pytest.raises(SystemExit, match="Free some space"):
        main()

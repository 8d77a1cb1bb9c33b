"""Files that several processes want at once."""

import errno
import fcntl
import os

import pytest

from dataset_conversion.atomic import replacing
from dataset_conversion.errors import InputError
from dataset_conversion.locks import lock


def test_two_writers_with_one_process_id_do_not_meet(tmp_path):
    path = tmp_path / "plans.json"
    with replacing(path) as last:
        last.write(b"last")
        with replacing(path) as first:
            first.write(b"the first")
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"plans.json": b"last"}


@pytest.mark.parametrize("fault", [None, errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_lock_keeps_others_out_on_any_file_system(fault, tmp_path, monkeypatch):
    def unsupported(*arguments):
        raise OSError(fault, os.strerror(fault))

    if fault:
        monkeypatch.setattr(fcntl, "flock", unsupported)
    message = r"Busy\. .*remove .*lock\.held" if fault else r"^Busy\.$"
    for _ in range(2):
        with lock(tmp_path / "lock", "Busy."), pytest.raises(InputError, match=message):
            lock(tmp_path / "lock", "Busy.")

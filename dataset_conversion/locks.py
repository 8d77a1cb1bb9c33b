"""Keeping a second process off a piece of work."""

import errno
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock, SoftFileLock, Timeout

from dataset_conversion.errors import InputError

_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)  # as NFS and Lustre can be mounted


def lock(path: Path, refusal: str) -> ExitStack:
    """Take the lock now, and hold it until the result is closed. Raises `refusal` if another has it.

    The system frees it when its process ends, however that happens. Where the file system has no locks,
    a file's existence stands in, which a kill can leave behind.
    """
    held = ExitStack()
    try:
        try:
            held.enter_context(FileLock(path, timeout=0, fallback_to_soft=False))
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            marker = path.with_name(f"{path.name}.held")
            refusal += f" If that process has ended, remove {marker}."
            held.enter_context(SoftFileLock(marker, timeout=0))
    except Timeout:
        raise InputError(refusal) from None
    return held

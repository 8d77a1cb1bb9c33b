"""The error for anything that a user can cause and mend, and how a command ends with it."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class InputError(ValueError):
    """Bad input. The message names the file or value and the remedy; commands print it with no traceback."""


class SchemeError(InputError):
    """A mask has another edition's numbers. That casts doubt on its whole source, so it cannot be skipped."""


@contextmanager
def without_traceback() -> Iterator[None]:
    """Around a whole command: bad input, or a refusal by the system, ends it with one message."""
    try:
        yield
    except (InputError, OSError) as error:
        full = isinstance(error, OSError) and error.errno in NO_ROOM
        remedy = ". Free some space, and repeat the command." if full else ""
        raise SystemExit(f"Error: {error}{remedy}") from None

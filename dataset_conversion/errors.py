"""The error for anything that a user can cause and mend."""


class InputError(ValueError):
    """Bad input. The message names the file or value and the remedy; commands print it with no traceback."""


class SchemeError(InputError):
    """A mask has another edition's numbers. That casts doubt on its whole source, so it cannot be skipped."""

"""Reuse of freed memory on the CPU."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from malloc.h


def keep_freed_memory() -> None:
    """Have this process keep the memory that it frees, as torch does on a GPU.

    By default glibc maps every tensor above 32 MB afresh, and the kernel then clears it page by page. For 3D
    feature maps that takes as long as the arithmetic.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)

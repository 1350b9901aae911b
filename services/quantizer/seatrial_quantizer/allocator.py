"""Sets up glibc's allocator for a process that streams."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def reuse_buffers() -> None:
    """By default each thread keeps a heap of its own, and each slice's pages are handed back and faulted in again."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_ARENA_MAX, 1), (_MMAP_THRESHOLD, 32 * 2**20), (_TRIM_THRESHOLD, 128 * 2**20)):
            ctypes.CDLL(None).mallopt(option, value)

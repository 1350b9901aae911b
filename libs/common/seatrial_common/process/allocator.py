"""Sets up glibc's allocator, which by default keeps a heap for each thread and moves its thresholds as it goes."""

import ctypes
import platform

_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3
_ARENA_MAX = -8


def reuse_buffers() -> None:
    """Keep freed memory for reuse, so that a process that streams weights does not fault its pages in again."""
    _set({_ARENA_MAX: 1, _MMAP_THRESHOLD: 32 * 2**20, _TRIM_THRESHOLD: 128 * 2**20})


def return_buffers() -> None:
    """Return large freed blocks to the system at once, so that a service does not keep its peak memory."""
    _set({_MMAP_THRESHOLD: 2**20})


def _set(options: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        for option, value in options.items():
            ctypes.CDLL(None).mallopt(option, value)

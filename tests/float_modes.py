"""Calls functions from a thread that flushes subnormal numbers, rounds another way, or traps."""

import ctypes
import platform

# For each mode, the bits to flip in the register that controls it, and that register's place among
# the 32-bit words of fenv_t. An inexact result cannot trap here, since Python itself has many.
if platform.machine() == "aarch64":
    WORD, FLAGS = 0, 0
    FLIPS = {"flush": 1 << 24, "up": 1 << 22, "down": 2 << 22, "to-zero": 3 << 22, "traps": 0xF00}
    FLIPS["other-halves"] = 1 << 26 | 1 << 19
else:
    WORD, FLAGS = 7, 0x3F
    FLIPS = {"flush": 0x8040, "up": 2 << 13, "down": 1 << 13, "to-zero": 3 << 13, "traps": 0xF80}
MODES = list(FLIPS)

Environment = ctypes.c_uint32 * 8
libm = ctypes.CDLL(None)


def environment():
    libm.fegetenv(words := Environment())
    return words


def current():
    return environment()[WORD] & ~FLAGS


def calling_in(mode, function):
    """`function`, called in `mode`, which it must leave as it was."""
    if mode == "default":
        return function

    def call(*args, **kwargs):
        before, changed = environment(), environment()
        changed[WORD] ^= FLIPS[mode]
        libm.fesetenv(changed)
        entered = current()
        try:
            return function(*args, **kwargs)
        finally:
            left = current()
            libm.fesetenv(before)
            assert left == entered, "the caller's floating-point mode was not restored"

    return call

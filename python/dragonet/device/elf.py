"""Telling what an ELF file was built for."""

import mmap
from pathlib import Path

from .._core import Error

_MACHINE = slice(18, 20)
_ARM64 = (183).to_bytes(2, "little")


def is_arm64(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            header = file.read(_MACHINE.stop)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    return header.startswith(b"\x7fELF") and header[_MACHINE] == _ARM64


def needs_glibc(path: Path) -> bool:
    """Tells a Linux binary from an Android one, whose C library has no version in its name."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(b"\0libc.so.6\0") >= 0

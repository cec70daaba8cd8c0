"""Text files as people save them."""

from pathlib import Path

from ._core import Error
from .cautions import warn


def read_text(path: Path) -> str:
    """In UTF-8, UTF-16 or Windows' Western encoding, with any line ends."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
        if "\0" not in text:
            warn(
                f"{path} is not UTF-8, so it is read as Windows' Western encoding. If it is another, save it as UTF-8."
            )
    if "\0" in text:
        raise Error(f"{path} is not a text file, or is UTF-16 with no byte-order mark; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")

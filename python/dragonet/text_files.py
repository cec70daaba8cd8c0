"""Reading a text file."""

from pathlib import Path

from ._core import Error


def read_text(path: Path) -> str:
    """Reads UTF-8, with or without a byte-order mark, and with any line endings."""
    wrong_encoding = Error(f"the encoding of {path} is not UTF-8, or it is not text; save it as UTF-8")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise wrong_encoding from None
    # UTF-16 with no byte-order mark can be valid UTF-8, but then it contains NULs, which text does not.
    if "\0" in text:
        raise wrong_encoding
    return text

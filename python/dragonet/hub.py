"""Downloading files from the Hugging Face hub."""

import contextlib
import re
import sys
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path

from ._core import Error
from .cautions import warn
from .quiet import quietly


def is_hub_name(text: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text) is not None and not text.lower().endswith(
        (".pt2", ".pt", ".pth", ".dgn", ".gguf")
    )


@contextlib.contextmanager
def quiet_download() -> Iterator[None]:
    """Silences the hub's library, but lets its progress bars through to a terminal."""
    from huggingface_hub import utils

    terminal = sys.stderr
    was_disabled = utils.are_progress_bars_disabled()
    with quietly(), contextlib.redirect_stderr(terminal if terminal.isatty() else sys.stderr):
        if not terminal.isatty():
            utils.disable_progress_bars()
        try:
            yield
        finally:
            if not was_disabled:
                utils.enable_progress_bars()


def download_error(name: str, error: Exception, missing: str) -> Error:
    """Explains a failed download.

    `missing` is the message for an unknown name or a failed network; {} takes the cause.
    """
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return Error(f"{name} is gated; accept its terms at https://huggingface.co/{name}, and run `hf auth login`")
    if type(error) in (OSError, PermissionError) and getattr(error, "errno", None):
        return Error(f"cannot download {name} ({error}); HF_HOME chooses another folder")
    return Error(missing.replace("{}", f"{type(error).__name__}: {(str(error).strip().splitlines() or [''])[0]}"))


def _is_surely_absent(name: str, file: str, revision: str | None, error: Exception) -> bool:
    """Tells a missing file from a failed network. The library raises the same error for that and for a mirror's 404."""
    from huggingface_hub import constants, try_to_load_from_cache

    statuses = [getattr(getattr(own, "response", None), "status_code", None) for own in (error, error.__cause__)]
    is_noted = try_to_load_from_cache(name, file, revision=revision) is not None
    return HTTPStatus.NOT_FOUND in statuses or is_noted or constants.HF_HUB_OFFLINE


def download(name: str, file: str, revision: str | None = None, *, required: bool = True) -> Path | None:
    """Downloads one file into the folder of its revision. Returns None if the file is absent and not `required`.

    Files are asked for by name because a mirror may not be able to list a model's files.
    """
    import huggingface_hub
    from huggingface_hub import errors

    try:
        with quiet_download():
            return Path(huggingface_hub.hf_hub_download(name, file, revision=revision))
    except Exception as error:
        if not required and isinstance(error, errors.EntryNotFoundError):
            if not _is_surely_absent(name, file, revision, error):
                warn(f"The hub could not be asked whether {name} has a {file}, so Dragonet assumes that it has none.")
            return None
        missing = (
            f"{name} is not a folder, and the Hugging Face hub gave no {file} for a model of that name ({{}}). "
            "Check the name and the network; a private model needs `hf auth login`"
        )
        raise download_error(name, error, missing) from error


def cached_folder(name: str) -> Path:
    """Returns the folder in which the hub's library caches a model."""
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE, "--".join(["models", *name.split("/")]))

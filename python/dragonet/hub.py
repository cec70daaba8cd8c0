"""The Hugging Face hub: its files, and its image classifiers with their labels and how they want photos."""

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
    """`missing` is for a name that the hub lacks, or cannot be asked about."""
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return Error(f"{name} is gated; accept its terms at https://huggingface.co/{name}, and run `hf auth login`")
    if type(error) in (OSError, PermissionError) and getattr(error, "errno", None):
        return Error(f"cannot download {name} ({error}); HF_HOME chooses another folder")
    return Error(missing.replace("{}", f"{type(error).__name__}: {(str(error).strip().splitlines() or [''])[0]}"))


def _is_surely_absent(name: str, file: str, revision: str | None, error: Exception) -> bool:
    """The library raises one error for a failed network, and for a mirror's plain 404."""
    from huggingface_hub import constants, try_to_load_from_cache

    statuses = [getattr(getattr(own, "response", None), "status_code", None) for own in (error, error.__cause__)]
    is_noted = try_to_load_from_cache(name, file, revision=revision) is not None
    return HTTPStatus.NOT_FOUND in statuses or is_noted or constants.HF_HUB_OFFLINE


def download(name: str, file: str, revision: str | None = None, *, required: bool = True) -> Path | None:
    """One file, asked for by name, as a mirror may not list a model's files. None if it is not required and absent.

    It lies in the folder of its revision, which is named for that.
    """
    import huggingface_hub
    from huggingface_hub import errors

    try:
        with quiet_download():
            return Path(huggingface_hub.hf_hub_download(name, file, revision=revision))
    except Exception as error:
        if not required and isinstance(error, errors.EntryNotFoundError):
            if not _is_surely_absent(name, file, revision, error):
                warn(f"The hub could not be asked whether {name} has a {file}, so it is taken to have none.")
            return None
        missing = (
            f"{name} is not a folder, and the Hugging Face hub gave no {file} for a model of that name ({{}}). "
            "Check the name and the network; a private model needs `hf auth login`"
        )
        raise download_error(name, error, missing) from error


def cached_folder(name: str) -> Path:
    """Where the hub's library keeps all that it has of a model."""
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE, "--".join(["models", *name.split("/")]))

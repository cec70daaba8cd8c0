"""Opening a file of any of the kinds."""

from collections.abc import Mapping, Sequence
from typing import Any

from ... import _core
from ..._core import Error
from ...file_kinds import kind_of
from ...quiet import quietly
from ...settings import existing_file
from .methods import Imported, reading
from .pte import open_pte
from .qnn_code import Workshop
from .qnn_file import open_qnn_file


def open_imported(given: object, targets: Sequence[str], settings: Mapping[str, Any], check: bool | str) -> Imported:
    """`targets` are those that the user has named."""
    path, kind, workshop = existing_file(given, "model"), kind_of(given), Workshop(settings, check)
    soc = next((name for name in targets if _core.npu_of(name)), "")
    with reading(path), quietly():
        imported = open_pte(path, soc, workshop) if kind == "pte" else open_qnn_file(path, kind == "dlc", soc, workshop)
        if imported.soc and list(targets) not in ([], [imported.soc]):
            raise Error(
                f"it holds Qualcomm's code, which serves one NPU and not {' and '.join(targets)}; give the target "
                f"{imported.soc}, or start from the model itself or from a .pte with no QNN delegate"
            )
    return imported

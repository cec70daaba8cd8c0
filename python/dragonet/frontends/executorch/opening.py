"""Opens a .pte, a context binary or a DLC."""

from collections.abc import Mapping, Sequence
from typing import Any

from ... import _core
from ..._core import Error
from ...file_kinds import kind_of
from ...quiet import quietly
from ...settings import existing_file
from .methods import Imported, reading
from .pte import open_pte
from .qnn_code import QnnHelper
from .qnn_file import open_qnn_file


def open_imported(given: object, targets: Sequence[str], settings: Mapping[str, Any], check: bool | str) -> Imported:
    """`targets` are those that the user has named."""
    path, kind, helper = existing_file(given, "model"), kind_of(given), QnnHelper(settings, check)
    soc = next((name for name in targets if _core.npu_of(name)), "")
    with reading(path), quietly():
        imported = open_pte(path, soc, helper) if kind == "pte" else open_qnn_file(path, kind == "dlc", soc, helper)
        if imported.soc and list(targets) not in ([], [imported.soc]):
            raise Error(
                f"it holds Qualcomm's compiled code, which serves one NPU and not {' and '.join(targets)}; give the "
                f"target {imported.soc}, or start from the model itself or from a .pte with no QNN delegate"
            )
    return imported

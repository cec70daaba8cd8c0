"""fuzz_pte.py CORPUS [libFuzzer's arguments]: fuzzes the reader of .pte files, and the modules that it makes.

The reader is Python, so no sanitizer applies. A finding is a crash, a hang, too much memory, or a failure that is no
dragonet.Error. An empty corpus is first filled by ExecuTorch.
"""

import contextlib
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

import atheris
import torch

with atheris.instrument_imports(include=["dragonet.frontends.executorch"]):
    from dragonet import Error
    from dragonet.frontends.executorch.methods import reading
    from dragonet.frontends.executorch.opening import open_imported
    from dragonet.frontends.executorch.pte_plan import Tensor
    from dragonet.settings import backend_settings

sys.path.append(str(Path(__file__).parents[1] / "python"))
import test_importers
from support import capped

# Larger inputs are valid, but too slow to fuzz.
MOST_ELEMENTS = 1 << 16


def try_file(path, content):
    path.write_bytes(content)
    with contextlib.suppress(Error):
        for method in open_imported(path, [], backend_settings(), check=False).methods.values():
            if all(torch.Size(own.shape).numel() <= MOST_ELEMENTS for own in method.inputs if isinstance(own, Tensor)):
                # Compiling would trace it first, and so refuse a huge tensor before that takes memory.
                with reading(path), torch.no_grad(), capped(more_bytes=1 << 28, cpu_seconds=60):
                    method.module(*method.made_up())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    corpus = Path(sys.argv[1])
    corpus.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        if not any(corpus.iterdir()):
            names = [name for name in test_importers.QUICK if "ptd" not in name and "qnn" not in name]
            names += ["assorted", "cached", "packed", "long_control", "mixed-xnnpack-dynamic-w4", "methods-qnn"]
            for name, path in test_importers.write_files(Path(folder), names).items():
                shutil.copy(path, corpus / name)
        atheris.Setup(sys.argv, lambda content: try_file(Path(folder, "model.pte"), content))
        atheris.Fuzz()

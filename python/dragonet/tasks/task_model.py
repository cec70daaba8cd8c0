"""What the language, speech and embedding models share."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

from .._core import Error
from ..runtime import loading
from ..runtime.program import Program
from ..settings import PathLike


class TaskModel(abc.ABC):
    """A `Program` together with the C++ object that drives its methods for one task."""

    _TASK: ClassVar[str]  # As `Description.task` names it.
    _PUBLIC_MODULE: ClassVar[str]
    _WRONG_TASK: ClassVar[str]  # The error for a program of another kind.

    def __init__(self, program: Program) -> None:
        facts = program.executable.description.facts(self._TASK)
        if facts is None:
            raise Error(self._WRONG_TASK)
        self.program = program
        self._facts = facts

    @property
    @abc.abstractmethod
    def _native(self) -> object:
        """The C++ object. It is made on first use, so that a model which is only saved never starts its backends."""

    def save(self, path: PathLike) -> None:
        """Writes the whole model to one .dgn file, as `Program.save` does."""
        self.program.save(path)

    def __repr__(self) -> str:
        name = f"{self._PUBLIC_MODULE}.{type(self).__name__}"
        return f"<{name}: {self._facts.get('architecture')} for {', '.join(self.program.targets)}>"


Model = TypeVar("Model", bound=TaskModel)


def load_model(kind: type[Model], path: PathLike, options: Mapping[str, Any]) -> Model:
    """Loads a file as `kind`. The C++ object is made at once, so that a damaged file fails here and not in a call."""
    program = loading.load(path, **options)
    with loading.naming_file(path):
        model = kind(program)
        _ = model._native
    return model

"""Reads FlatBuffers that may be damaged. The format's own Python library checks no bounds."""

import struct
from typing import Any


class DamagedError(Exception):
    """Says what is wrong with a damaged file."""


def expect(condition: object, problem: str) -> None:
    if not condition:
        raise DamagedError(problem)


def part(data: memoryview, start: int, size: int) -> memoryview:
    expect(0 <= start <= len(data) and 0 <= size <= len(data) - start, "a part of it lies beyond its end")
    return data[start : start + size]


def has_mark(data: memoryview, start: int, mark: bytes) -> bool:
    return part(data, start, len(mark)).tobytes() == mark


def unpack(data: memoryview, start: int, formats: str) -> tuple[Any, ...]:
    return struct.unpack(f"<{formats}", part(data, start, struct.calcsize(f"<{formats}")))


class Table:
    """A FlatBuffers table.

    A field is its position in the schema, where a union takes two. `code` is a `struct` format.
    """

    def __init__(self, data: memoryview, start: int, budget: list[int]) -> None:
        self._data, self._start, self._budget = data, start, budget
        self._spend(1)
        self._places = start - unpack(data, start, "i")[0]
        self._field_count = unpack(data, self._places, "H")[0] // 2 - 2

    @staticmethod
    def root(data: memoryview) -> "Table":
        # Parts may be shared, so without a budget a small file could describe a huge structure.
        return Table(data, unpack(data, 0, "I")[0], [8 * len(data)])

    def _spend(self, items: int) -> None:
        self._budget[0] -= items
        expect(self._budget[0] >= 0, "its parts refer to each other too often")

    def _place(self, field: int) -> int:
        offset: int = unpack(self._data, self._places + 4 + 2 * field, "H")[0] if field < self._field_count else 0
        return offset and self._start + offset

    def _follow(self, place: int) -> int:
        return place and place + int(unpack(self._data, place, "I")[0])

    def _vector(self, field: int) -> tuple[int, int]:
        start = self._follow(self._place(field))
        return start + 4, unpack(self._data, start, "I")[0] if start else 0

    def number(self, field: int, code: str = "I") -> Any:
        place = self._place(field)
        return (
            unpack(self._data, place, code)[0] if place else struct.unpack(f"<{code}", bytes(struct.calcsize(code)))[0]
        )

    def numbers(self, field: int, code: str = "I") -> list[Any]:
        start, count = self._vector(field)
        self._spend(count)
        return list(unpack(self._data, start, f"{count}{code}"))

    def blob(self, field: int) -> memoryview:
        return part(self._data, *self._vector(field))

    def text(self, field: int) -> str:
        self._spend(self._vector(field)[1])
        return self.blob(field).tobytes().decode(errors="replace")

    def optional(self, field: int) -> "Table | None":
        start = self._follow(self._place(field))
        return Table(self._data, start, self._budget) if start else None

    def table(self, field: int) -> "Table":
        found = self.optional(field)
        if found is None:
            raise DamagedError("a part of it is missing")
        return found

    def tables(self, field: int) -> list["Table"]:
        start, offsets = self._vector(field)[0], self.numbers(field)
        return [Table(self._data, start + 4 * i + offset, self._budget) for i, offset in enumerate(offsets)]

    def union(self, field: int) -> tuple[int, "Table"]:
        """Returns the union's member type, counted from 1, and the member's table."""
        return self.number(field, "B"), self.table(field + 1)

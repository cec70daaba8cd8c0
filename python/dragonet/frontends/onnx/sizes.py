"""Dynamic sizes with formulas, so that equal sizes are one object and arithmetic on them folds away."""

from typing import Any

import sympy

from ..torch.builder import Dim, Size, Value, hint, larger, smaller

_ANY_LENGTH = sympy.Symbol("length", integer=True, nonnegative=True)


class Formula(Size):
    """A size as a polynomial. Its symbols are sizes that were measured, or that no polynomial can express."""

    def __init__(self, value: Value, example: int, expression: Any, table: "Sizes") -> None:
        super().__init__(value, example)
        self.expression = expression
        self._table = table

    def combine(self, op: str, a: Dim, b: Dim) -> Any:
        return self._table.combine(op, a, b)


class Sizes:
    """The formulas of one graph."""

    def __init__(self) -> None:
        self._by_expression: dict[Any, Formula] = {}
        self._by_origin: dict[object, Dim] = {}
        self._broadcast_from: dict[Dim, frozenset[Dim]] = {}
        self._lengths: set[Dim] = set()  # Sizes known to be nonnegative, though their formulas do not show it.

    def unknown(self, value: Value, example: int, nonnegative: bool) -> Dim:
        """Returns the size that an int64 scalar holds, as a new symbol."""
        if value not in self._by_origin:
            facts = {"nonnegative": True} if nonnegative else {}
            symbol = sympy.Symbol(f"s{len(self._by_expression)}", integer=True, **facts)
            self._by_origin[value] = self._by_expression[symbol] = Formula(value, example, symbol, self)
        return self._by_origin[value]

    def adopt(self, size: Dim, nonnegative: bool = False) -> Dim:
        """Gives a formula to a size that one of PyTorch's converters made."""
        if isinstance(size, Formula) and nonnegative and not size.expression.is_nonnegative:
            self._lengths.add(size)
        return size if isinstance(size, int | Formula) else self.unknown(size.value, size.example, nonnegative)

    def measure(self, value: Value, axis: int) -> Dim:
        return self.adopt(value.measure(axis), nonnegative=True)

    def expression(self, size: Dim) -> Any:
        adopted = self.adopt(size)
        return adopted.expression if isinstance(adopted, Formula) else sympy.Integer(adopted)

    def is_nonnegative(self, size: Dim) -> bool:
        return (
            size >= 0 if isinstance(size, int) else size in self._lengths or bool(self.expression(size).is_nonnegative)
        )

    def divides(self, divisor: Dim, size: Dim) -> bool:
        return bool(sympy.expand(self.expression(size) / self.expression(divisor)).is_integer)

    def difference(self, a: Dim, b: Dim) -> Any:
        """Returns an expression that has the sign of a - b."""
        if a in self._lengths and isinstance(b, int):
            return _ANY_LENGTH - b
        return self.expression(a) - self.expression(b)

    def combine(self, op: str, a: Dim, b: Dim) -> Dim:
        a, b = self.adopt(a), self.adopt(b)
        if (op, a, b) not in self._by_origin:
            signs = [self.is_nonnegative(a), self.is_nonnegative(b)]
            nonnegative = any(signs) if op == "maximum" else all(signs) and op != "sub"
            self._by_origin[op, a, b] = self.adopt(self._combined(op, a, b), nonnegative)
        return self._by_origin[op, a, b]

    def _combined(self, op: str, a: Dim, b: Dim) -> Dim:
        for high, low in ((a, b), (b, a)) if op in ("maximum", "minimum") else ():
            if self.difference(high, low).is_nonnegative:
                return high if op == "maximum" else low
        expression = _simplified(op, self.expression(a), self.expression(b))
        if expression is not None and expression.is_Integer:
            return int(expression)
        if expression in self._by_expression:
            return self._by_expression[expression]
        varying = a if isinstance(a, Size) else b
        assert isinstance(varying, Size)
        computed = Size.combine(varying, op, a, b)
        if expression is None:
            return computed
        self._by_expression[expression] = Formula(computed.value, computed.example, expression, self)
        return self._by_expression[expression]

    def broadcast(self, sizes: list[Dim]) -> Dim:
        """Returns the size that several sizes broadcast to. Any dynamic one may turn out to be 1."""
        distinct = list(dict.fromkeys(size for size in sizes if size != 1))
        if fixed := [size for size in distinct if isinstance(size, int)]:
            return fixed[0]
        if len(distinct) < 2:
            return distinct[0] if distinct else 1
        sources = [self._broadcast_from.get(size, frozenset([size])) for size in distinct]
        together = frozenset[Dim]().union(*sources)
        if together in sources:
            return distinct[sources.index(together)]
        if together not in self._by_origin:
            chosen = distinct[0]
            for other in distinct[1:]:
                # Broadcasting 0 with 1 gives 0, so the maximum alone would be wrong.
                chosen = larger(chosen, other) * smaller(smaller(chosen, other), 1)
            assert isinstance(chosen, Size)
            self._by_origin[together] = result = self.unknown(chosen.value, hint(chosen), nonnegative=True)
            self._broadcast_from[result] = together
        return self._by_origin[together]


def _simplified(op: str, a: Any, b: Any) -> Any:
    """Returns the result as a polynomial, or None if it is not one."""
    if op in ("add", "sub", "mul"):
        return a + b if op == "add" else a - b if op == "sub" else sympy.expand(a * b)
    if op in ("floor_div", "remainder") and b != 0:
        quotient = sympy.expand(a / b)
        if quotient.is_integer:
            return quotient if op == "floor_div" else sympy.Integer(0)
        rest, varying = quotient.as_coeff_Add()
        if varying.is_integer and op == "floor_div":
            return varying + sympy.floor(rest)
    return None


def is_negative(size: Dim) -> Dim:
    """Returns 1 for a negative size, and otherwise 0."""
    return smaller(larger(-size, 0), 1)


def divide_up(size: Dim, divisor: Dim) -> Dim:
    return (size + divisor - 1) // divisor

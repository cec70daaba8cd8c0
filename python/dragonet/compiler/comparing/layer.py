import dataclasses


@dataclasses.dataclass(frozen=True)
class Layer:
    """The error in the result of one module, or of an operator between modules."""

    module: str
    op: str
    source: str
    backend: str  # "htp", "cpu", "cpu+htp", or "" if the layer was folded into another.
    sqnr_db: float
    max_error: float
    precision: str = ""

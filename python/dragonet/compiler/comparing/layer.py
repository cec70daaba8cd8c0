import dataclasses


@dataclasses.dataclass(frozen=True)
class Layer:
    """One module's result, or one that the model computes between modules."""

    module: str
    op: str
    source: str
    backend: str  # "htp", "cpu", both with a "+", or "" if its work was folded into another layer's.
    sqnr_db: float
    max_error: float
    precision: str = ""

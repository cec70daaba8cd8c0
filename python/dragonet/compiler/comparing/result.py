import dataclasses

from ...output_files import write_report
from ...settings import PathLike
from ...tables import format_table
from .layer import Layer
from .page import render_page


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The result of `dragonet.compare`: each layer's error. Print it for a table."""

    target: str
    min_sqnr: float  # The threshold in dB below which a layer diverges.
    layers: list[Layer]  # In the order in which they run. Errors carry over from one to the next.
    output_sqnr_db: float  # The worst output of the real program, which fuses layers that are measured apart here.
    note: str = ""  # How the layers were measured, if not by running them on these inputs.

    @property
    def first_divergence(self) -> Layer | None:
        """The first layer whose SQNR is below `min_sqnr`, or None."""
        return next((layer for layer in self.layers if layer.sqnr_db < self.min_sqnr), None)

    @property
    def agrees(self) -> bool:
        """Whether every output of the program reaches `min_sqnr`."""
        return self.output_sqnr_db >= self.min_sqnr

    @property
    def verdict(self) -> str:
        """A summary in two sentences, which also ends the printed table."""
        first = self.first_divergence
        text = f"No layer falls below {self.min_sqnr:g} dB."
        if first is not None:
            text = f"The first to fall below {self.min_sqnr:g} dB is {first.module or first.op} ({first.source})."
        return f"{text} On {self.target}, the program's worst output has {self.output_sqnr_db:.1f} dB."

    def save_html(self, path: PathLike) -> None:
        """Writes one self-contained page: a chart of the error, and each layer's backend and precision."""
        page = render_page(self.target, self.layers, self.min_sqnr, self.verdict, self.note)
        write_report(path, page)

    def __str__(self) -> str:
        first = self.first_divergence
        rows = [
            [
                ">" * (layer is first),
                layer.module or "(model)",
                layer.op,
                layer.backend,
                layer.precision,
                f"{layer.sqnr_db:.1f}",
                f"{layer.max_error:.3g}",
                layer.source,
            ]
            for layer in self.layers
        ]
        table = format_table(["", "module", "op", "backend", "precision", "SQNR dB", "max error", "source"], rows)
        return f"{table}\n\n{self.verdict}\n{self.note}".rstrip()

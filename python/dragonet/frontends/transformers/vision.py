"""The vision method of a model that takes photos, which turns one tile into the embeddings of its tokens.

How the model uses those embeddings is found by running `transformers` on a prompt with one tile.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import torch
import transformers
from PIL import Image
from torch._subclasses.fake_tensor import is_fake
from torch.overrides import TorchFunctionMode
from torch.utils import _python_dispatch
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakIdKeyDictionary

from ... import _core
from ..._core import Error
from ..torch.export import summarize
from . import reference
from .converter import Conversion, Converter
from .synthetic_photos import synthetic_photos
from .tracing import Tracer
from .weights import LazyWeight

_QUESTION = "What is in this photo?"
_TOKENS_AFTER = 3
_READERS = (torch.Tensor.tolist, torch.Tensor.item, torch.Tensor.__bool__, torch.ops.aten._local_scalar_dense.default)


class PhotosRefusedError(Error):
    """Says why Dragonet cannot give the model photos. The model may still compile for text alone."""


@dataclasses.dataclass(frozen=True)
class Photos:
    """A checkpoint's processor, and the `tiling` with which the runtime reproduces it."""

    processor: Any
    tiling: dict[str, Any]


class _Example(TorchFunctionMode):
    """Computes a real tile alongside the traced one, up to the first weights, to answer data-dependent questions.

    Models test which tiles of a batch are padding. The runtime never passes such a tile, so the answers always hold.
    """

    def __init__(self, traced: torch.Tensor, real: torch.Tensor) -> None:
        super().__init__()
        self._real = WeakIdKeyDictionary({traced: real})

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        leaves = pytree.tree_leaves((args, kwargs))
        traced = list(filter(is_fake, leaves))
        has_weights = any(isinstance(item, LazyWeight | torch.nn.Parameter) for item in leaves)
        if has_weights or not traced or not all(item in self._real for item in traced):
            return function(*args, **(kwargs or {}))
        if function in _READERS:
            return self._on_example(function, args, kwargs)
        selects = function is torch.Tensor.__getitem__ and getattr(args[1], "dtype", None) == torch.bool
        if selects and self._on_example(function, args, kwargs).shape == args[0].shape:
            return args[0]
        result = function(*args, **(kwargs or {}))
        if all(map(is_fake, made := pytree.tree_leaves(result))):
            for fake, real in zip(made, pytree.tree_leaves(self._on_example(function, args, kwargs)), strict=True):
                self._real[fake] = real
        return result

    def _on_example(self, function: Any, args: Any, kwargs: Any) -> Any:
        args, kwargs = pytree.tree_map_only(is_fake, self._real.get, (args, kwargs or {}))
        with torch._C.DisableTorchFunction(), _python_dispatch._disable_current_modes():
            return function(*args, **kwargs)


def _agree(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.shape == b.shape and bool((a - b).norm() <= 1e-4 * b.norm())


class Vision:
    def __init__(self, model: Any, photos: Photos, context: int) -> None:
        self._model, self.tiling = model, photos.tiling
        # The last tile is an overview of the whole photo.
        self._tiles = [
            torch.from_numpy(_core.cut_tiles(photos.tiling, item)[0][-1:].copy()) for item in synthetic_photos()
        ]
        self.example = self._tiles[0]
        try:
            self.token = int(model.config.image_token_id)
            given = self._prompt_of_one_tile(photos.processor)
            self.run, self.embeddings = self._run_with(given)
            self.rows = self.embeddings[: self.tile_tokens]
            self.are_mutual = not _agree(self._run_causally().hidden, self.run.hidden)
        except (PhotosRefusedError, MemoryError):
            raise
        except Exception as error:
            raise PhotosRefusedError(f"transformers cannot run it on one tile: {summarize(error)}") from error
        if self.tile_tokens >= context:
            raise PhotosRefusedError(f"a tile has {self.tile_tokens} tokens, so it needs a larger context")
        if self.are_mutual and any(item["rows"] * item["columns"] > 1 for item in photos.tiling["layouts"]):
            raise PhotosRefusedError("the tokens of all of a photo's tiles attend to each other")

    def facts(self) -> dict[str, Any]:
        """Describes the vision method, in the form that generate/schema.h defines."""
        return {name: getattr(self, name) for name in ("tiling", "token", "tile_tokens", "are_mutual")}

    def _prompt_of_one_tile(self, processor: Any) -> dict[str, torch.Tensor]:
        """Returns the model's inputs for one tile's tokens and a few text tokens, cut from the processor's result."""
        text = f"{self.tiling['placeholder']}{_QUESTION}"
        whole = processor(images=[[Image.new("RGB", (64, 64))]], text=[text], return_tensors="pt")
        ids, pixels = whole["input_ids"], whole["pixel_values"]
        places = (ids[0] == self.token).nonzero()[:, 0]
        self.tile_tokens = len(places) // pixels.shape[:-3].numel()
        self._pixel_shape = [1] * (pixels.ndim - 3) + list(pixels.shape[-3:])
        kept = torch.cat([places[: self.tile_tokens], torch.arange(ids.shape[1])[-_TOKENS_AFTER:]])
        by_token = {name: item[:, kept] for name, item in whole.items() if getattr(item, "shape", None) == ids.shape}
        return {**by_token, "pixel_values": self.example.reshape(self._pixel_shape)}

    def _run_with(self, given: Mapping[str, torch.Tensor]) -> tuple[reference.Run, torch.Tensor]:
        """Returns the library's run of that prompt, and the embeddings that its decoder receives."""
        seen: list[torch.Tensor] = []

        def note(decoder: torch.nn.Module, args: Any, kwargs: Any) -> None:
            seen.append(kwargs["inputs_embeds"][0])

        with self._model.get_decoder().register_forward_pre_hook(note, with_kwargs=True):
            run = self._run(given["input_ids"][0], given)
        return run, seen[0]

    def _run_causally(self) -> reference.Run:
        return self._run(self.run.tokens, {"inputs_embeds": self.embeddings[None]})

    def _run(self, tokens: torch.Tensor, given: Mapping[str, torch.Tensor]) -> reference.Run:
        def decode(tokens: torch.Tensor, position: int, cache: Any) -> Any:
            return self._model(**given, past_key_values=cache, use_cache=True).logits

        return reference.run_of(self._model, decode, tokens, 0, transformers.DynamicCache(config=self._model.config))

    def _features(self, tile: torch.Tensor) -> torch.Tensor:
        result = self._model.get_image_features(pixel_values=tile.reshape(self._pixel_shape), return_dict=True)
        return torch.cat([item.reshape(-1, item.shape[-1]) for item in pytree.tree_leaves(result.pooler_output)])

    @functools.cached_property
    def all_rows(self) -> torch.Tensor:
        """The embeddings of a few tiles, to calibrate the layers on. Each tile takes seconds."""
        with torch.no_grad():
            return torch.cat([self.rows, *map(self._features, self._tiles[1:])])

    def convert(self, tracer: Tracer, conversion: Conversion) -> Converter:
        def call(tile: torch.Tensor) -> list[torch.Tensor]:
            with _Example(tile, self.example):
                return [self._features(tile)]

        try:
            module = tracer.trace_encoder(call, [(torch.float32, self.example.shape)])
            converter = Converter(module, conversion)
            (tile,) = module.graph.find_nodes(op="placeholder")
            converter.inputs["tile"] = converter.values[tile] = converter.g.input(torch.float32, self.example.shape)
            converter.outputs = converter.results(module.graph.output_node().all_input_nodes)
        except Error as error:
            raise PhotosRefusedError(f"its vision encoder does not compile: {error}") from error
        if converter.outputs[0].hints != list(self.rows.shape):
            raise PhotosRefusedError("its vision encoder does not give one embedding for each of a tile's tokens")
        return converter

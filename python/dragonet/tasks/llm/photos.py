"""Whether and how a checkpoint takes photos, and the photos among a chat's messages."""

from collections.abc import Mapping, Sequence
from typing import Any

from ... import _core
from ..._core import Error

# Where `transformers` looks for a photo in a part of a message.
_SOURCES = ("image", "path", "url", "image_url")
_QUESTION = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "What is this?"}]}


def read_photos(processor: Any, chat: Sequence[Mapping[str, Any]]) -> Any:
    """Returns the front end's `Photos`, or raises a PhotosRefusedError."""
    from ...frontends.transformers.processor import read_tiling
    from ...frontends.transformers.vision import Photos, PhotosRefusedError

    try:
        if not chat:
            raise Error("it has no chat template, which is needed to place photos in a prompt")
        tiling = read_tiling(processor)
        if _core.ChatTemplate.create(chat[0]).render({"messages": [_QUESTION]}).count(tiling["placeholder"]) != 1:
            raise Error(f"its chat template does not write {tiling['placeholder']} for a photo")
    except Error as error:
        raise PhotosRefusedError(str(error)) from None
    return Photos(processor, tiling)


def most_tokens(photos: Any) -> int:
    """Returns the number of tokens of the largest photo."""
    texts = (layout["text"] for layout in photos.tiling["layouts"])
    return max(len(photos.processor.tokenizer(text)["input_ids"]) for text in texts)


def _numbered(part: Any, pixels: list[Any]) -> Any:
    if not isinstance(part, Mapping) or part.get("type") not in ("image", "image_url"):
        return part
    photo = next((part[name] for name in _SOURCES if part.get(name) is not None), None)
    if photo is None:
        if "id" in part:
            return part
        raise Error('an image among a message\'s parts needs its photo: {"type": "image", "image": photo}')
    # Pillow is slow to import, and most chats have no photos.
    from ...photos import rgb_pixels

    pixels.append(rgb_pixels(photo.get("url") if isinstance(photo, Mapping) else photo))
    return {"type": "image", "image": len(pixels) - 1}


def take_photos(messages: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """Returns the messages with an index in place of each photo, and those photos' pixels."""
    pixels: list[Any] = []
    return [
        {**own, "content": [_numbered(part, pixels) for part in own["content"]]}
        if isinstance(own, Mapping) and isinstance(own.get("content"), list | tuple)
        else own
        for own in messages
    ], pixels

"""Converts a checkpoint's chat templates to the data of text/chat/schema.h, and probes them by rendering."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from ... import _core
from ..._core import Error
from .characters import character_tables

_WAY_OUT = "give another with chat_template= or --chat-template, or an empty one to leave it out"
_PROBE = "Words of the user"


def convert_template(source: str, variables: Mapping[str, Any]) -> dict[str, Any]:
    # This imports Jinja, which loading a program must not need.
    from .template_syntax import template_code

    try:
        data = {"code": template_code(source), "variables": dict(variables), "characters": character_tables()}
    except Error as error:
        raise Error(f"the chat template {error}; {_WAY_OUT}") from None
    try:
        _core.ChatTemplate.create(data)
    except Error as error:
        raise Error(f"the chat template cannot be stored, as {error}; {_WAY_OUT}") from None
    # A vision model's template may ignore a message's content unless it is a list of parts.
    in_parts = {**data, "needs_parts": True}
    return in_parts if _PROBE not in rendered([data], _PROBE) and _PROBE in rendered([in_parts], _PROBE) else data


def processor_template(processor: Any) -> str | None:
    """Returns a processor's template. Like the processor, it adds the BOS token if a prompt would lack one."""
    source, tokenizer = getattr(processor, "chat_template", None), processor.tokenizer
    source = source.get("default") if isinstance(source, dict) else source
    if not source or not tokenizer.bos_token or tokenizer("")["input_ids"][:1] != [tokenizer.bos_token_id]:
        return source
    has_bos = rendered([convert_template(source, tokenizer.special_tokens_map)], _PROBE).startswith(tokenizer.bos_token)
    return source if has_bos else f"{{{{ bos_token }}}}{source}"


def convert_templates(tokenizer: Any, replacement: str | None) -> list[dict[str, Any]]:
    """Returns the default template, followed by the one for chats with tools if the checkpoint has one."""
    given = tokenizer.chat_template if replacement is None else replacement
    named = given if isinstance(given, dict) else {"default": given}
    if len(named) > 1 and "default" not in named:
        raise Error(f"the checkpoint has the chat templates {', '.join(named)}, and no default; {_WAY_OUT}")
    sources = [named.get("default", next(iter(named.values()), None)), named.get("tool_use")]
    return [convert_template(source, tokenizer.special_tokens_map) for source in sources if source]


def rendered(templates: Sequence[Mapping[str, Any]], *contents: str, opens_reply: bool = True) -> str:
    """Renders alternating user and assistant messages, with a fixed date.

    Returns "" if there is no template or it fails.
    """
    messages = [{"role": ("user", "assistant")[i % 2], "content": own} for i, own in enumerate(contents)]
    chat = {"messages": messages, "template": {"add_generation_prompt": opens_reply}}
    with contextlib.suppress(Error):
        return _core.ChatTemplate.create(templates[0]).render(chat) if templates else ""
    return ""


def closing_tokens(templates: Sequence[Mapping[str, Any]], tokenizer: Any) -> set[int]:
    """Returns the added token that the template writes after a reply, or else the one that opens the next turn."""
    reply = "Reply of the assistant"
    added = {own.content: index for index, own in tokenizer.added_tokens_decoder.items() if own.content.strip()}
    for contents in (["Hello", reply], ["Hello", reply, "Thanks"]):
        if after := rendered(templates, *contents, opens_reply=False).partition(reply)[2].lstrip():
            found = max((text for text in added if after.startswith(text)), key=len, default=None)
            return {added[found]} if found else set()
    return set()

"""A Jinja chat template as the texts that it puts between messages, so that a device needs no Jinja."""

import datetime
import itertools
import json
from collections.abc import Callable, Sequence
from typing import Any

from ..._core import Error

Render = Callable[[Sequence[str], Sequence[str]], str]

# Each joint that they have is tried in more than one place, and must be the same in all.
_CONVERSATIONS = [
    [*opening, *["user", "assistant"] * turns, "user"] for opening in ([], ["system"], ["user"]) for turns in range(3)
]
_END_OF_THOUGHT = "</think>"


def _renderer(template: str, variables: dict[str, str]) -> Render:
    """With the settings that `transformers` has."""
    import jinja2.sandbox

    def refuse(message: str) -> None:
        raise jinja2.TemplateError(message)

    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    environment.globals.update(raise_exception=refuse, strftime_now=datetime.datetime.now().strftime)
    compiled = environment.from_string(template)

    def render(roles: Sequence[str], contents: Sequence[str]) -> str:
        messages = [{"role": role, "content": content} for role, content in zip(roles, contents, strict=True)]
        return compiled.render(messages=messages, add_generation_prompt=True, tools=None, documents=None, **variables)

    return render


def _joints(render: Render, roles: Sequence[str]) -> list[dict[str, Any]]:
    marks = [f"\ue000{i}\ue000" for i in range(len(roles))]
    rest, texts = render(roles, marks), []
    for mark in marks:
        if rest.count(mark) != 1:
            raise Error("it leaves out, repeats or reorders messages")
        text, _, rest = rest.partition(mark)
        texts.append(text)
    # A form feed is white space that no template writes itself.
    spaced = render(roles, [f"\f{mark}\f" for mark in marks])
    thought = render(roles, [f"{mark}{_END_OF_THOUGHT}said" for mark in marks])
    return [
        {
            "from": before,
            "to": after,
            "text": text,
            "trims_before": i > 0 and f"{marks[i - 1]}\f" not in spaced,
            "trims_after": i < len(marks) and f"\f{marks[i]}" not in spaced,
            "drops_through": _END_OF_THOUGHT * (i > 0 and marks[i - 1] not in thought),
        }
        for i, ((before, after), text) in enumerate(
            zip(itertools.pairwise(["start", *roles, "reply"]), [*texts, rest], strict=True)
        )
    ]


def convert_template(template: str, variables: dict[str, str]) -> list[dict[str, Any]]:
    import jinja2

    joints: dict[tuple[str, str], dict[str, Any]] = {}
    try:
        render = _renderer(template, variables)
        for roles in _CONVERSATIONS:
            try:
                found = _joints(render, roles)
            except jinja2.TemplateError:
                # Many refuse a system message, or two of the user's in a row.
                if roles == ["user"]:
                    raise
                continue
            if any(joints.setdefault((joint["from"], joint["to"]), joint) != joint for joint in found):
                raise Error("what it writes between two messages depends on more than their roles")
    except (jinja2.TemplateError, TypeError) as error:
        raise Error(f"it fails: {error}") from None
    return list(joints.values())

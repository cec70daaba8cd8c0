"""Checks the `adapters` of `dragonet.llm.compile` before any weight is read."""

from collections.abc import Mapping

from ..._core import Error
from ...cautions import warn
from ...frontends.transformers.files import ADAPTER_CONFIG, Files
from ...text_files import read_text

MOST_ADAPTERS = 64


def open_adapters(given: object) -> dict[str, Files]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise Error(f"adapters must be a dict of names and folders, such as {{'legal': 'out/lora'}}, not {given!r}")
    if len(given) > MOST_ADAPTERS:
        raise Error(f"a file has at most {MOST_ADAPTERS} adapters, not {len(given)}; compile several files")
    opened = {}
    for name, source in given.items():
        if not isinstance(name, str) or not name or not name.isprintable():
            raise Error(f"an adapter's name must be a printable text that is not empty, not {name!r}")
        try:
            files = opened[name] = Files(source)
            if not files.read_json(ADAPTER_CONFIG):
                raise Error(f"{files.name} has no {ADAPTER_CONFIG}; save the adapter there with save_pretrained")
        except Error as error:
            raise Error(f"cannot use the adapter {name!r}: {error}") from None
    return opened


def warn_of_other_templates(adapters: Mapping[str, Files], template: object) -> None:
    """Warns of an adapter with its own chat template.

    A file stores only the base's, so that adapter would get the wrong prompts.
    """
    for name, files in adapters.items():
        path = files.find("chat_template.jinja")
        own = read_text(path) if path else files.read_json("tokenizer_config.json").get("chat_template")
        if isinstance(own, str) and own != (template.get("default") if isinstance(template, dict) else template):
            warn(
                f"The adapter {name!r} has another chat template than the base, whose template all chats will use. "
                "Choose one with chat_template=."
            )

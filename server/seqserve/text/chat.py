"""A chat's messages as one input."""

from collections.abc import Collection
from typing import Any

from seqserve.request.errors import invalid


def joined(
    messages: list[dict[str, str]], exported: dict[str, Any], controls: Collection[str]
) -> tuple[str, bool]:
    """The text, and whether it has control tokens of the template's. Raises RequestError."""
    if not exported.get("chat_template"):
        return "\n".join(message["content"] for message in messages), False
    bare = _rendered([message | {"content": "a"} for message in messages], exported)
    has_controls = any(token in bare for token in controls)
    if has_controls and any(t in message["content"] for message in messages for t in controls):
        raise invalid("messages", "have one of the model's control tokens. Remove it")
    return _rendered(messages, exported), has_controls


def _rendered(messages: list[dict[str, str]], exported: dict[str, Any]) -> str:
    from jinja2 import TemplateError
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    jinja, marks = (
        ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True),
        exported["marks"],
    )
    try:
        template = jinja.from_string(exported["chat_template"])
        text: str = template.render(messages=messages, add_generation_prompt=True, **marks)
    except TemplateError:
        raise invalid("messages", "do not fit the model's chat template") from None
    # The tokenizer adds these two.
    return text.removeprefix(marks["bos_token"] or "").removesuffix(marks["eos_token"] or "")

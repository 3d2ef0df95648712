"""Turns a chat's messages into one input, by the model's chat template if it has one."""

from collections.abc import Collection
from typing import Any

from seqserve.request.errors import invalid


def render_chat(
    messages: list[dict[str, str]], exported: dict[str, Any], controls: Collection[str]
) -> tuple[str, bool]:
    """Return the input's text, and whether the template put control tokens in it.

    `exported` is what the worker exported of the model's tokenizer. Raises InvalidRequestError if
    the template rejects the messages. It is also raised if both the template and a message have
    control tokens, because the tokenizer could not then tell whose is whose.
    """
    contents = [message["content"] for message in messages]
    if not exported.get("chat_template"):
        return "\n".join(contents), False

    template_only = _render([message | {"content": "a"} for message in messages], exported)
    has_controls = any(control in template_only for control in controls)
    if has_controls and any(control in content for content in contents for control in controls):
        raise invalid("messages", "have one of the model's control tokens. Remove it")
    return _render(messages, exported), has_controls


def _render(messages: list[dict[str, str]], exported: dict[str, Any]) -> str:
    from jinja2 import TemplateError
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    tokens = exported["marks"]  # the texts of bos_token and eos_token
    try:
        template = environment.from_string(exported["chat_template"])
        text: str = template.render(messages=messages, add_generation_prompt=True, **tokens)
    except TemplateError:
        raise invalid("messages", "do not fit the model's chat template") from None
    # The tokenizer adds the start and end tokens itself.
    return text.removeprefix(tokens["bos_token"] or "").removesuffix(tokens["eos_token"] or "")

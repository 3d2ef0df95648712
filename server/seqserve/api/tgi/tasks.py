"""Hugging Face's task API: translation, summarization and token classification.

Its clients post to the URL that TGI's do, and do not say which task they mean.
"""

import asyncio
from dataclasses import replace
from typing import Any, Literal, NotRequired, cast

from pydantic import Field

from seqserve.api.tgi.shapes import HubOptions, Remarks, TgiParameters, remarks
from seqserve.front.service import Service
from seqserve.request.errors import invalid
from seqserve.request.parameters import Parameters
from seqserve.request.replies import Entity, Prediction
from seqserve.request.schema import Request, check_count
from seqserve.request.shape import Integer, Shape, given

_RENAMED = {"src_lang": "source_language", "tgt_lang": "target_language"}


class Tagging(Shape):
    """Entities are always whole, and a long text is always read in full."""

    aggregation_strategy: Literal["simple", "first", "average", "max"] | None = None
    ignore_labels: list[str] | None = Field(default=None, max_length=1000)
    stride: Integer | None = None


class TaskParameters(Tagging, Parameters):
    src_lang: str | None = Field(default=None, max_length=64)
    tgt_lang: str | None = Field(default=None, max_length=64)
    truncation: Literal["do_not_truncate", "longest_first", "only_first"] | bool | None = None
    generate_parameters: Parameters | None = None


class TaskBody(Shape):
    inputs: str | list[str] = Field(min_length=1)
    parameters: TaskParameters | None = None
    options: HubOptions | None = None


class TaskResult(Remarks):
    """It has the keys of every task that may have been meant."""

    generated_text: NotRequired[str]
    translation_text: NotRequired[str]
    summary_text: NotRequired[str]
    entity_group: NotRequired[str]
    word: NotRequired[str]
    start: NotRequired[int]
    end: NotRequired[int]
    score: NotRequired[float]


_OWN = TaskParameters.model_fields.keys() - Parameters.model_fields.keys()
_NO_ENTITY = TaskResult(entity_group="O", word="", start=0, end=0, score=0.0)


def is_task(body: Any, user_agent: str) -> bool:
    if not isinstance(body, dict) or "stream" in body:
        return False
    asked = body.get("parameters")
    if not isinstance(asked, dict) or isinstance(body.get("inputs"), list):
        return isinstance(body.get("inputs"), list)
    is_bare = "hf_hub/" in user_agent and asked.keys() <= {"clean_up_tokenization_spaces"}
    return is_bare or not asked.keys().isdisjoint(_OWN - TgiParameters.model_fields.keys())


async def answer(
    service: Service, body: TaskBody, name: str | None
) -> list[TaskResult] | list[list[TaskResult]]:
    asked = given(body.parameters)
    texts = [body.inputs] if isinstance(body.inputs, str) else body.inputs
    check_count(len(texts), service.max_instances(name))
    if asked.keys() & Tagging.model_fields.keys():
        found = await _tag(service, Request(texts, model=name), asked)
        return found[0] if isinstance(body.inputs, str) else found
    hint = "set truncation to longest_first"
    request = Request(texts, _parameters(asked), how_to_truncate=hint, model=name)
    if asked or not isinstance(body.inputs, str):
        return [_texts(one) for one in await _predict(service, request)]
    return await _every_task(service, request)


async def _tag(service: Service, request: Request, asked: dict[str, Any]) -> list[list[TaskResult]]:
    if others := sorted(asked.keys() - Tagging.model_fields.keys()):
        raise invalid(f"parameters.{others[0]}", "does not apply to token classification")
    if service.models.find(request.model).settings.annotator == "none":
        raise invalid("parameters", "ask for entities, and this server has no annotator")
    request = replace(request, parameters={"entities_only": True, "on_error": "fail"})
    found = [one["entities"] for one in await _predict(service, request)]
    ignored = asked.get("ignore_labels", ())
    return [
        [one for one in map(_tagged, own) if one["entity_group"] not in ignored] for own in found
    ]


async def _every_task(service: Service, request: Request) -> list[TaskResult]:
    """Token classification reads the whole list, and the other tasks its first element."""
    one_beam = replace(request, parameters=request.parameters | {"num_beams": 1})  # as TGI's routes
    model = await service.loaded_model(request.model)
    has_beams = model.plan(request).answers.passes[0].num_beams > 1
    runs = [_predict(service, one) for one in ([request, one_beam] if has_beams else [request])]
    found = [one for (one,) in await asyncio.gather(*runs)]
    first = _texts(found[0]) | TaskResult(generated_text=found[-1]["answer"])
    entities = [_tagged(entity) for entity in found[0]["entities"]] or [_NO_ENTITY]
    return [entities[0] | first, *entities[1:]]


async def _predict(service: Service, request: Request) -> list[Prediction]:
    return cast(list[Prediction], (await service.answer(request))["predictions"])


def _parameters(asked: dict[str, Any]) -> dict[str, Any]:
    found = {_RENAMED.get(n, n): v for n, v in asked.items() if n in _RENAMED or n not in _OWN}
    if (truncation := asked.get("truncation")) is not None:
        found["overflow"] = "reject" if truncation in (False, "do_not_truncate") else "truncate"
    found |= given(asked.get("generate_parameters"))
    if found.get("num_return_sequences", 1) > 1:
        raise invalid("parameters.num_return_sequences", "should be 1 on this route")
    return found | {"on_error": "fail"}


def _texts(prediction: Prediction) -> TaskResult:
    text = prediction["answer"]
    found = TaskResult(generated_text=text, translation_text=text, summary_text=text)
    found.update(remarks(prediction))
    return found


def _tagged(entity: Entity) -> TaskResult:
    return TaskResult(
        entity_group=next(iter(entity["types"]), "ENTITY"),
        word=entity["text"],
        start=entity["start"],
        end=entity["end"],
        score=entity["probability"],
    )

"""Hugging Face's task API: translation, summarization and token classification.

Its clients post to the same URL as TGI's, and do not say which task they mean. Parameters can show
it. Where they do not, the reply has the keys of every task, and each client reads its own.
"""

import asyncio
from dataclasses import replace
from typing import Any, Literal, NotRequired, cast

from pydantic import Field

from seqserve.api.tgi.shapes import ExtraKeys, HubOptions, TgiParameters, extra_keys
from seqserve.front.service import Service
from seqserve.request.errors import invalid
from seqserve.request.parameters import Parameters
from seqserve.request.replies import Entity, Prediction
from seqserve.request.schema import Request, check_count
from seqserve.request.shape import Integer, Shape, non_null_fields
from seqserve.text.instructions import find_instruction


class TaggingParameters(Shape):
    """The parameters of token classification.

    Only `ignore_labels` has an effect. Entities are always whole, and a long text is always read in
    full.
    """

    aggregation_strategy: Literal["simple", "first", "average", "max"] | None = None
    ignore_labels: list[str] | None = Field(default=None, max_length=1000)
    stride: Integer | None = None


class TaskParameters(TaggingParameters, Parameters):
    """The parameters of all three tasks, and those of a prediction."""

    src_lang: str | None = Field(default=None, max_length=64)
    tgt_lang: str | None = Field(default=None, max_length=64)
    truncation: Literal["do_not_truncate", "longest_first", "only_first"] | bool | None = None
    generate_parameters: Parameters | None = None


class TaskBody(Shape):
    """A request to translate, summarize or tag one text or several."""

    inputs: str | list[str] = Field(min_length=1)
    parameters: TaskParameters | None = None
    options: HubOptions | None = None


class TaskResult(ExtraKeys):
    """An answer or an entity. It has the keys of every task that the caller may have meant."""

    generated_text: NotRequired[str]
    translation_text: NotRequired[str]
    summary_text: NotRequired[str]
    entity_group: NotRequired[str]
    word: NotRequired[str]
    start: NotRequired[int]
    end: NotRequired[int]
    score: NotRequired[float]


_TAGGING_NAMES = TaggingParameters.model_fields.keys()
# The task API's parameters that a prediction lacks, and those of them that TGI lacks too.
_TASK_NAMES = TaskParameters.model_fields.keys() - Parameters.model_fields.keys()
_TASK_ONLY_NAMES = _TASK_NAMES - TgiParameters.model_fields.keys()
_RENAMED = {"src_lang": "source_language", "tgt_lang": "target_language"}
_NO_ENTITY = TaskResult(entity_group="O", word="", start=0, end=0, score=0.0)


def is_task(body: Any, user_agent: str) -> bool:
    """Return whether a JSON body that was posted to "/" is for the task API, and not for TGI's."""
    if not isinstance(body, dict) or "stream" in body:
        return False
    if isinstance(body.get("inputs"), list):
        return True
    parameters = body.get("parameters")
    if not isinstance(parameters, dict):
        return False
    # This is what huggingface_hub's client sends for a task that is called with no options.
    if "hf_hub/" in user_agent and parameters.keys() <= {"clean_up_tokenization_spaces"}:
        return True
    return not _TASK_ONLY_NAMES.isdisjoint(parameters)


async def run_task(
    service: Service, body: TaskBody, model: str | None
) -> list[TaskResult] | list[list[TaskResult]]:
    """Return the reply to a task, from the model with this name. Raises RequestError."""
    parameters = non_null_fields(body.parameters)
    is_single_text = isinstance(body.inputs, str)
    texts = [body.inputs] if isinstance(body.inputs, str) else body.inputs
    check_count(len(texts), service.max_instances(model))
    if parameters.keys() & _TAGGING_NAMES:
        entities_by_text = await _classify_tokens(service, texts, parameters, model)
        return entities_by_text[0] if is_single_text else entities_by_text
    request = Request(
        texts,
        _to_prediction_parameters(parameters),
        how_to_truncate="set truncation to longest_first",
        model=model,
    )
    if is_single_text and not parameters:
        results = await _answer_every_task(service, request)
    else:
        results = [_text_result(prediction) for prediction in await _predict(service, request)]
    await _add_summaries(service, request, results)
    return results


async def _add_summaries(service: Service, request: Request, results: list[TaskResult]) -> None:
    """Ask a T5 model for each `summary_text` with the prefix that its config names for that task.

    transformers' pipeline adds it too. It is left out wherever the task is known to be another.
    """
    model = await service.loaded_model(request.model)
    tasks = model.facts.architecture.get("task_specific_params") or {}
    prefix = tasks.get("summarization", {}).get("prefix")
    options = model.planner.plan(request).translation_options
    if not prefix or model.settings.prompt != "{text}" or options.target_language:
        return
    bare = [
        index for index, text in enumerate(request.instances) if not find_instruction(text).text
    ]
    if bare:
        texts = [prefix + request.instances[index] for index in bare]
        summaries = await _predict(service, replace(request, instances=texts))
        for index, summary in zip(bare, summaries, strict=True):
            results[index]["summary_text"] = summary["answer"]


async def _classify_tokens(
    service: Service, texts: list[str], parameters: dict[str, Any], model: str | None
) -> list[list[TaskResult]]:
    """Return each text's entities."""
    if inapplicable := parameters.keys() - _TAGGING_NAMES:
        raise invalid(f"parameters.{min(inapplicable)}", "does not apply to token classification")
    if not service.models.find(model).settings.annotators:
        raise invalid("parameters", "ask for entities, and this server has no annotator")
    request = Request(texts, {"entities_only": True, "on_error": "fail"}, model=model)
    ignored_labels = parameters.get("ignore_labels", ())
    entities_by_text = []
    for prediction in await _predict(service, request):
        results = map(_entity_result, prediction["entities"])
        entities_by_text.append(
            [result for result in results if result["entity_group"] not in ignored_labels]
        )
    return entities_by_text


async def _answer_every_task(service: Service, request: Request) -> list[TaskResult]:
    """Return a reply to one text that suits every task.

    A client of token classification reads the whole list, and the others read only its first
    element. So the list has the entities, and the first of them has the answer's keys as well.
    """
    model = await service.loaded_model(request.model)
    if model.planner.plan(request).answers.passes[0].num_beams > 1:
        # `generated_text` must be what TGI's routes would give, and they use one beam.
        one_beam = replace(request, parameters=request.parameters | {"num_beams": 1})
        (prediction,), (one_beam_prediction,) = await asyncio.gather(
            _predict(service, request), _predict(service, one_beam)
        )
    else:
        (prediction,) = await _predict(service, request)
        one_beam_prediction = prediction
    answer = _text_result(prediction)
    answer["generated_text"] = one_beam_prediction["answer"]
    entities = [_entity_result(entity) for entity in prediction["entities"]] or [_NO_ENTITY]
    return [entities[0] | answer, *entities[1:]]


async def _predict(service: Service, request: Request) -> list[Prediction]:
    reply = await service.answer(request)
    return cast(list[Prediction], reply["predictions"])  # with on_error=fail, none is a refusal


def _to_prediction_parameters(task_parameters: dict[str, Any]) -> dict[str, Any]:
    parameters = {}
    for name, value in task_parameters.items():
        if name in _RENAMED:
            parameters[_RENAMED[name]] = value
        elif name not in _TASK_NAMES:
            parameters[name] = value
    if "truncation" in task_parameters:
        is_off = task_parameters["truncation"] in (False, "do_not_truncate")
        parameters["overflow"] = "reject" if is_off else "truncate"
    parameters |= non_null_fields(task_parameters.get("generate_parameters"))
    if parameters.get("num_return_sequences", 1) > 1:
        raise invalid("parameters.num_return_sequences", "should be 1 on this route")
    return parameters | {"on_error": "fail"}


def _text_result(prediction: Prediction) -> TaskResult:
    answer = prediction["answer"]
    result = TaskResult(generated_text=answer, translation_text=answer, summary_text=answer)
    result.update(extra_keys(prediction))
    return result


def _entity_result(entity: Entity) -> TaskResult:
    return TaskResult(
        entity_group=next(iter(entity["types"]), "ENTITY"),
        word=entity["text"],
        start=entity["start"],
        end=entity["end"],
        score=entity["probability"],
    )

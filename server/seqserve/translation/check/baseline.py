"""Calibrates the check on one model and language pair, by the model's own good translations.

Models spread their attention differently, so no one threshold suits them all. The probe sentences
are simple enough for any translator, and show what its attention looks like when all is well.
"""

from statistics import mean

from seqserve.translation.align.attention import attention_of_probe
from seqserve.translation.check.coverage import measure_coverage
from seqserve.translation.languages.probe import Prober
from seqserve.translation.languages.probe_sentences import probe_sentences
from seqserve.translation.languages.task import Task

MIN_TYPICAL = 0.2  # below this, attention is spread too evenly to say anything
MAX_TOKENS = 48  # in an answer


async def typical_coverage(
    prober: Prober, task: Task, language: str, adapter: str | None, heads: list[int]
) -> float:
    """Return the typical coverage of a word, or 0 if this model's attention cannot be trusted.

    That is so if it copies the probes or never ends them, or if most would fail the check itself.
    """
    port, sentences = prober.port_for(task, adapter, MAX_TOKENS), probe_sentences(language)
    answers = await prober.run(port, task, sentences, heads)
    coverages = []
    for sentence, answer in zip(sentences, answers, strict=True):
        if answer.output.finish_reason == "stop" and answer.text.strip() != sentence:
            (attention,) = attention_of_probe(port, task.instruction, sentence, answer)
            coverages.append(measure_coverage(sentence, answer.text, attention, []))
    typical = mean(coverage.mean for coverage in coverages) if coverages else 0
    passed = sum(not any(coverage.lost_spans(typical)) for coverage in coverages)
    return typical if typical >= MIN_TYPICAL and 2 * passed > len(sentences) else 0.0

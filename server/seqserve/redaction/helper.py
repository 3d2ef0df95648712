"""The front's side of the helper that scans texts. `scanner.py` is the worker's side."""

from seqserve.contract.mention import Mention
from seqserve.redaction.finds import Find
from seqserve.redaction.policy import RedactionPolicy
from seqserve.request.errors import invalid
from seqserve.request.helper_calls import HelperLimitError, call_helper
from seqserve.workers.helpers import Helper, HelperSpec

SCANNER_HELPER = HelperSpec(
    name="redaction",
    factory="seqserve.redaction.scanner:Scanner",
    workers=4,
    cpu_seconds=20,
    memory_bytes=512 << 20,
)


async def scan(
    helper: Helper, policy: RedactionPolicy, texts: list[str], mentions: list[list[Mention]]
) -> list[list[Find]]:
    """Return the finds in each of one instance's texts. Raises RequestError."""
    try:
        reply = await call_helper(
            helper,
            "scan",
            texts=texts,
            mentions=[
                [(entry.start, entry.end, entry.types, entry.probability) for entry in in_text]
                for in_text in mentions
            ],
            types=policy.types,
            patterns=policy.patterns,
        )
    except HelperLimitError:
        raise invalid("text", "takes too long to scan. Shorten it, or any patterns") from None
    if problem := reply.get("problem"):
        raise invalid("parameters.redact_patterns", problem)
    return [[Find(*find) for find in finds] for finds in reply["finds"]]


async def check_patterns(helper: Helper, policy: RedactionPolicy) -> None:
    """Raise RequestError if one of the policy's patterns does not compile."""
    await scan(helper, policy, [], [])

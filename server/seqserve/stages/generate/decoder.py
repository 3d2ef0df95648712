"""What the engine asks of a model. `NativeDecoder` and `TransformersDecoder` both provide it."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Protocol

from seqserve.stages.generate.scheduler.base import Scheduler
from seqserve.stages.generate.scheduler.budget import StepBudget
from seqserve.stages.generate.search.base import Search
from seqserve.stages.ops.base import Array, Floats
from seqserve.stages.ops.sampler import Sampler, SamplerInput, SamplerOutput


class Decoder(Protocol):
    """An encoder-decoder model on a device, with the KV cache of the searches that it runs."""

    budget: StepBudget
    # True if `decode` returns while the device is still working, as it does on a GPU.
    is_asynchronous: bool
    sample: Sampler

    def create_scheduler(
        self, searches: Mapping[int, Search], on_preempt: Callable[[int], None]
    ) -> Scheduler:
        """Return the scheduler that suits this cache. `searches` is the engine's own, by job."""

    # Running the model

    def encode(self, searches: list[Search]) -> Iterator[None]:
        """Take the cache for these searches' inputs, and return the encoder's pass over them.

        The pass runs as the iterator is advanced, and yields wherever it can be paused.
        """

    def decode(self, searches: list[Search]) -> Array:
        """Return each search's `rows` of logits, in order: [rows, vocabulary]."""

    def decode_ahead(
        self, searches: list[Search], steps: int, sampler_input: SamplerInput
    ) -> Iterator[SamplerOutput]:
        """Run several steps of one row each, in which each row feeds on its own chosen token.

        A step's choices are yielded once the device has begun the next. It is called only if the
        budget has `steps_ahead`, and each search has that many `steady_steps`.
        """

    def cross_attention(self, search: Search, tokens: list[int]) -> list[Floats]:
        """Feed `tokens` to the decoder, and return [tokens, input] for each of the job's heads."""

    # Managing the cache

    @property
    def cache_use(self) -> float:
        """The fraction of the cache that is in use, or 0 if the cache has no fixed size."""

    def could_outgrow_cache(self, search: Search) -> bool:
        """Return whether the search, at its largest, would leave no spare cache for others."""

    def enlarge_cache(self, search: Search) -> None:
        """Make the cache large enough for the search until it is next empty. It must be empty."""

    def has_room(self, searches: Collection[Search], extra_blocks: int = 0) -> bool:
        """Return whether the cache can take the next step of all these searches, and more."""

    def needs_recompute(self, search: Search) -> bool:
        """Return whether the cache lacks some of the search's past, as after a preemption."""

    def recompute(self, searches: list[Search], max_tokens: int) -> list[int]:
        """Cache up to `max_tokens` of the missing past, and return how many each search got."""

    def release(self, search: Search) -> None:
        """Free all that the search has in the cache."""

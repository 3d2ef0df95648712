"""The interface of an output format: it turns chunks of answered rows into bytes to append."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import IO

from seqserve.batch.results import AnsweredRow, split_by_mention
from seqserve.commands.predict.inputs import InputRows

LARGE_CHUNK_ROWS = 1024  # for a format in which each chunk has a cost


class Writer(ABC):
    """Encodes results in one format. It holds no file: `OutputFile` writes what it returns.

    With `entity_rows`, the output has a row for each mention, and not for each row of the input.
    """

    format_name: str  # A resume journal records it.
    chunk_rows = 1  # how many rows are written at once, unless they are slow to come
    is_spooled = False  # whether chunks gather in a spool, since the format cannot be appended to
    holds_warnings = True  # If not, they are printed on stderr.

    def __init__(self, inputs: InputRows, entity_rows: bool) -> None:
        self._inputs = inputs
        self._entity_rows = entity_rows

    @property
    def identity(self) -> str:
        """A description of the output's form, which must be the same for a run to be resumed."""
        return f"{self.format_name} by mention" if self._entity_rows else self.format_name

    def header(self) -> bytes:
        """Return what a new file starts with."""
        return b""

    def match_existing(self, start: bytes) -> None:  # noqa: B027, optional to override
        """Prepare to append to a file that starts with these bytes."""

    @abstractmethod
    def encode(self, chunk: Sequence[AnsweredRow]) -> bytes:
        """Return the bytes to append for these rows."""

    def convert_spool(self, spool: IO[bytes], file: IO[bytes]) -> None:
        """Write the whole output from the encoded chunks. Only a spooled format is asked to."""
        raise NotImplementedError

    def _output_rows(self, chunk: Sequence[AnsweredRow]) -> Iterator[AnsweredRow]:
        """Yield each row of the output, paired with the row of the input that it comes from."""
        for row, result in chunk:
            if row.file:
                result = result | {"source_file": row.file, "source_row": row.line}
            if self._entity_rows:
                for mention_result in split_by_mention(result):
                    yield row, mention_result
            else:
                yield row, result

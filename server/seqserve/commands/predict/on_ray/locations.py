"""Names, lists, reads and writes files on any file system that pyarrow has, such as S3."""

import contextlib
import os
import re
import secrets
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, Self

import pyarrow as pa
from pyarrow import fs

from seqserve.commands.predict.inputs import is_data_file
from seqserve.contract.errors import StartError, one_line
from seqserve.formats import parquet

IO_THREADS = 16  # for opening many files, each of which may be a round trip to an object store
_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Location:
    """A file, a folder or a pattern. Only a file from a listing has its size and time."""

    filesystem: Any
    path: str
    size: int = 0
    modified_ns: int | None = None

    @classmethod
    def parse(cls, name: str) -> Self:
        """Return the location of a URI or a local path. Raises StartError."""
        try:
            if "://" in name:
                filesystem, path = fs.FileSystem.from_uri(name)
                return cls(filesystem, path)
            return cls(fs.LocalFileSystem(), os.path.abspath(name))
        except (OSError, pa.ArrowException) as error:
            scheme = name.partition(":")[0]
            raise StartError(f"Cannot open a {scheme} address: {one_line(error)}") from None

    @property
    def name(self) -> str:
        """The last component of its path."""
        return self.path.rpartition("/")[2]

    @property
    def is_scratch_file(self) -> bool:
        """Whether this is what `write_atomically` leaves behind when it is killed."""
        return self.name.startswith(".") and self.name.endswith(".part")

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=f"{self.path.rstrip('/')}/{name}")

    def contains(self, file: "Location") -> bool:
        """Return whether the file has this path, or is in this folder at any depth."""
        return file.path == self.path or file.path.startswith(f"{self.path.rstrip('/')}/")

    def list_files(self, recursive: bool = False) -> list[Self]:
        """Return the files in this folder, sorted by path. A missing folder has none."""
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        infos = self.filesystem.get_file_info(selector)
        files = [self._from_info(info) for info in infos if info.is_file]
        return sorted(files, key=lambda file: file.path)

    def data_files(self) -> list[Self]:
        """Return this file itself, or the data files in this folder or matching this pattern."""
        info = self.filesystem.get_file_info(self.path)
        if info.is_file:
            return [self._from_info(info)]
        wildcard = _WILDCARD.search(self.path)
        if not wildcard or info.type != fs.FileType.NotFound:
            return self._data_files_in_folder()
        folder = replace(self, path=self.path[: wildcard.start()].rpartition("/")[0])
        return [file for file in folder._data_files_in_folder() if _matches(file.path, self.path)]

    def read(self) -> bytes:
        """Return the whole file."""
        with self.filesystem.open_input_stream(self.path) as file:
            data: bytes = file.read()
        return data

    def open_parquet(self) -> Any:
        """Return the file as a `ParquetFile`. Raises StartError if it is not one."""
        return parquet.open_parquet(self.filesystem.open_input_file(self.path))

    @contextlib.contextmanager
    def local_copy(self) -> Iterator[Path]:
        """Yield a path to the file on this machine. A remote file is downloaded for the block."""
        if self._is_local:
            yield Path(self.path)
            return
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, self.name)
            fs.copy_files(self.path, str(copy), source_filesystem=self.filesystem)
            yield copy

    def write_atomically(self, data: bytes) -> None:
        """Write the file whole or not at all. A kill leaves at most a hidden scratch file."""
        scratch_path = f"{self.path.rpartition('/')[0]}/.{secrets.token_hex(8)}.part"
        with self.filesystem.open_output_stream(scratch_path) as file:
            file.write(data)
        if self._is_local:
            with open(scratch_path, "rb") as written:
                os.fsync(written.fileno())
        self.filesystem.move(scratch_path, self.path)

    def make_folder(self) -> None:
        """Create this folder and its parents, unless they exist."""
        self.filesystem.create_dir(self.path)

    def delete(self) -> None:
        """Delete this file. Raises OSError if it does not exist."""
        self.filesystem.delete_file(self.path)

    @property
    def _is_local(self) -> bool:
        return bool(self.filesystem.type_name == "local")

    def _data_files_in_folder(self) -> list[Self]:
        return [
            file
            for file in self.list_files(recursive=True)
            if is_data_file(PurePosixPath(file.path).relative_to(self.path))
        ]

    def _from_info(self, info: Any) -> Self:
        return replace(self, path=info.path, size=info.size, modified_ns=info.mtime_ns)


def _matches(path: str, pattern: str) -> bool:
    """Match as a shell does, where only ** crosses folders. In `fnmatch`, every * does."""
    if "**" in pattern:
        return fnmatchcase(path, pattern.replace("**/", "*"))
    return path.count("/") == pattern.count("/") and fnmatchcase(path, pattern)

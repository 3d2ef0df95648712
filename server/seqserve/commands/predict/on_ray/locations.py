"""Files on any file system that pyarrow has."""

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

from seqserve.commands.predict.inputs import is_data
from seqserve.contract.errors import StartError, one_line


@dataclass(frozen=True)
class Location:
    system: Any
    path: str
    size: int = 0
    changed: int | None = None

    @classmethod
    def of(cls, name: str) -> Self:
        try:
            if "://" in name:
                return cls(*fs.FileSystem.from_uri(name))
            return cls(fs.LocalFileSystem(), os.path.abspath(name))
        except (OSError, pa.ArrowException) as error:
            raise StartError(
                f"Cannot open a {name.partition(':')[0]} address: {one_line(error)}"
            ) from None

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=f"{self.path.rstrip('/')}/{name}")

    def files(self, recursive: bool = False) -> list[Self]:
        listed = self.system.get_file_info(fs.FileSelector(self.path, True, recursive))
        return sorted((self._as(one) for one in listed if one.is_file), key=lambda one: one.path)

    def inputs(self) -> list[Self]:
        """Those that a file, a folder or a pattern names."""
        if (info := self.system.get_file_info(self.path)).is_file:
            return [self._as(info)]
        root, is_pattern = (
            self,
            info.type == fs.FileType.NotFound and re.search(r"[*?\[]", self.path),
        )
        if is_pattern:
            root = replace(self, path=self.path[: is_pattern.start()].rpartition("/")[0])
        found = [
            one
            for one in root.files(True)
            if is_data(PurePosixPath(one.path).relative_to(root.path))
        ]
        return [one for one in found if not is_pattern or _matches(one.path, self.path)]

    def read(self) -> bytes:
        with self.system.open_input_stream(self.path) as file:
            data: bytes = file.read()
        return data

    def write_whole(self, data: bytes) -> None:
        """Readers pass over the hidden file that a kill may leave."""
        scratch = f"{self.path.rpartition('/')[0]}/.{secrets.token_hex(8)}.part"
        with self.system.open_output_stream(scratch) as file:
            file.write(data)
        if self.system.type_name == "local":
            with open(scratch, "rb") as written:
                os.fsync(written.fileno())
        self.system.move(scratch, self.path)

    @contextlib.contextmanager
    def local(self) -> Iterator[Path]:
        if self.system.type_name == "local":
            yield Path(self.path)
            return
        with tempfile.TemporaryDirectory() as folder:
            fs.copy_files(self.path, copy := f"{folder}/{self.name}", source_filesystem=self.system)
            yield Path(copy)

    def _as(self, info: Any) -> Self:
        return replace(self, path=info.path, size=info.size, changed=info.mtime_ns)


def _matches(path: str, pattern: str) -> bool:
    """Only ** crosses folders."""
    if "**" in pattern:
        return fnmatchcase(path, pattern.replace("**/", "*"))
    return path.count("/") == pattern.count("/") and fnmatchcase(path, pattern)

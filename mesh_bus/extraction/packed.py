"""A gzip, tar or zip file as text: each file in it, under its name."""

import gzip
import io
import tarfile
import zipfile
from collections.abc import Iterator
from typing import IO

from mesh_bus.text import decode

_LARGEST = 4_000_001  # bytes of one file, which is past what the daemon takes of all of them


def members(data: bytes) -> Iterator[tuple[str, IO[bytes] | gzip.GzipFile]]:
    """What is in a zip file, such as Word and Excel write, in a tar file, or with no name in a gzip file."""
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as packed:
            yield from ((entry.filename, packed.open(entry)) for entry in packed.infolist())
    elif tarfile.is_tarfile(io.BytesIO(data)):
        with tarfile.open(fileobj=io.BytesIO(data)) as tar:
            yield from ((each.name, file) for each in tar if each.isfile() and (file := tar.extractfile(each)))
    else:
        yield "", gzip.GzipFile(fileobj=io.BytesIO(data))  # for any other bytes, reading it raises OSError


def lines(data: bytes) -> Iterator[str]:
    for name, stream in members(data):
        if not name.endswith("/"):  # a zip file lists its folders too
            if name:
                yield f"[File {name}]"
            yield _text(stream)


def _text(stream: IO[bytes] | gzip.GzipFile) -> str:
    data = stream.read(_LARGEST)
    if len(data) < _LARGEST:
        text = decode(data)
        return "[Not text.]" if text is None else text
    start = decode(data.rpartition(b"\n")[0])
    return f"{start}\n[Cut here: the file is longer.]" if start else "[Not text.]"

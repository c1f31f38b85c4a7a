"""A gzip, tar or zip file as text: each file in it, under its name."""

import gzip
import io
import tarfile
import zipfile
from collections.abc import Iterator
from typing import IO

from mesh_bus.text import decode

_LARGEST = 4_000_001  # bytes of one file, which is past what the daemon takes of all of them


def lines(data: bytes) -> Iterator[str]:
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for entry in archive.infolist():
                if not entry.is_dir():
                    yield from _member(entry.filename, archive.open(entry))
    elif tarfile.is_tarfile(io.BytesIO(data)):
        with tarfile.open(fileobj=io.BytesIO(data)) as tar:
            for member in tar:
                if member.isfile() and (stream := tar.extractfile(member)):
                    yield from _member(member.name, stream)
    else:
        yield _text(gzip.GzipFile(fileobj=io.BytesIO(data)))


def _member(name: str, stream: IO[bytes]) -> Iterator[str]:
    yield f"[File {name}]"
    yield _text(stream)


def _text(stream: IO[bytes] | gzip.GzipFile) -> str:
    data = stream.read(_LARGEST)
    if len(data) < _LARGEST:
        text = decode(data)
        return "[Not text.]" if text is None else text
    start = decode(data.rpartition(b"\n")[0])
    return f"{start}\n[Cut here: the file is longer.]" if start else "[Not text.]"

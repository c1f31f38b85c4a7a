"""Replacing a config file so that a reader sees the old one or the new one, never a part."""

import os
import stat
from pathlib import Path


def save(file: Path, data: bytes, mode: int = 0o666) -> None:
    """A link to the file stays a link, and a file that exists keeps its permissions."""
    file = file.resolve()
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{file.name}.{os.urandom(4).hex()}.tmp")
    try:
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as out:
            if file.exists():
                os.fchmod(out.fileno(), stat.S_IMODE(file.stat().st_mode))
            out.write(data)
            out.flush()
            os.fsync(out.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)

"""Gathering the files that somebody names as attachments for a new memo."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mesh_bus.errors import Refused, Unreadable
from mesh_bus.memos import attachments, files
from mesh_bus.memos.attachments import Files
from mesh_bus.sandbox.view import View
from mesh_bus.text import one_line

if TYPE_CHECKING:
    from mesh_bus.config.mesh import Limits


class _Gathered:
    def __init__(self, limits: "Limits") -> None:
        self.limits = limits
        self.files: dict[str, bytes] = {}
        self._size = 0

    def make_room(self, size: int) -> None:
        """Asked before a file is read."""
        _refuse(attachments.excess(len(self.files) + 1, self._size + size, self.limits))

    def add(self, name: str, data: bytes) -> None:
        if self.files.get(name) != data:
            self.make_room(len(data))
            _refuse(attachments.bad_names([*self.files, name]))
            self.files[name] = data
            self._size += len(data)


def _refuse(why: str) -> None:
    if why:
        raise Refused(f"Not sent. The attachments {why}.")


def _name_for(path: str) -> str:
    """A file that was asked for by name goes whatever it is called, under a name that nothing obeys or discards."""
    name = os.path.basename(path)
    return f"{name.lstrip('.')}.attached" if attachments.is_obeyed(name) or attachments.is_litter(name) else name


def from_disk(paths: Sequence[Path], memo: Path | None, limits: "Limits") -> Files:
    """For the operator: these files and folders, and the attachments beside the file `memo`."""
    gathered = _Gathered(limits)
    try:
        if memo and os.path.lexists(folder := files.folder_of(str(memo.with_suffix(".md")))):
            for name, data in attachments.read(folder, limits).files.items():
                gathered.add(name, data)
        for path in paths:
            _add_from_disk(gathered, path)
    except Unreadable as error:
        raise Refused(f"Not sent. {error}") from None
    except files.Incomplete:
        raise Refused("Not sent. An attachment is being written: try again once it is saved.") from None
    return gathered.files


def _add_from_disk(gathered: _Gathered, path: Path) -> None:
    top, real = _name_for(os.path.abspath(path)), os.path.realpath(path)
    if os.path.isdir(real):
        for name, data in attachments.read(real, gathered.limits).files.items():
            gathered.add(f"{top}/{name}", data)
    elif os.path.isfile(real):
        gathered.make_room(size := os.path.getsize(real))
        gathered.add(top, files.read(real, size)[0])
    else:
        raise Refused(f"Not sent. {path} is no file or folder.")


def from_view(view: View, paths: Sequence[str], limits: "Limits") -> Files:
    """For an agent: these files and folders of its project. A file has the name of what its path leads to."""
    gathered = _Gathered(limits)
    for path in paths:
        if not (real := view.resolve(path)):
            raise Refused("Not sent. Attach files or folders in the project, and not all of it.")
        _add_from_view(gathered, view, real, _name_for(real))
    return gathered.files


def _add_from_view(gathered: _Gathered, view: View, path: str, name: str) -> None:
    if view.resolve(path) != path:
        raise Refused(f"Not sent. {one_line(path)} is a link: attach the files themselves.")
    status = view.status(path)
    if stat.S_ISDIR(status.st_mode):
        for entry in (entry.rstrip("/") for entry in view.list(path) if not attachments.is_litter(entry)):
            _add_from_view(gathered, view, f"{path}/{entry}", f"{name}/{entry}")
    else:
        gathered.make_room(status.st_size)
        gathered.add(name, view.read(path, status.st_size))

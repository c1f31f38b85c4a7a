"""File events. They only wake the loop and say where to look."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from loguru import logger
from watchdog.events import (
    DirCreatedEvent,
    DirDeletedEvent,
    DirMovedEvent,
    EventsLostEvent,
    FileMovedEvent,
    FileSystemEvent,
    FileSystemEventHandler,
)


class Notice(NamedTuple):
    path: str | None  # None: events or a watch were lost, so everything has to be scanned
    renamed_in: bool = False


Tell = Callable[[Notice], None]
Unwatch = Callable[[], None]

if sys.platform == "linux":
    from watchdog.observers.inotify_c import CallbackId, InotifyConstants, InotifyEvent, InotifyFD, Mask

    class _Callback:
        def __init__(self, folder: str, tell: Tell) -> None:
            self.folder, self.tell = folder, tell

        def on_event(self, event: InotifyEvent) -> None:
            if not event.name:  # the folder itself was moved, deleted or unmounted
                self.tell(Notice(None))
            elif not event.name.startswith(b"."):
                self.tell(Notice(f"{self.folder}/{os.fsdecode(event.name)}", event.is_moved_to))

        def on_watch_deleted(self, wd: object) -> None:
            self.tell(Notice(None))

        def on_queue_overflow(self) -> None:
            pass

        def on_events_lost(self) -> None:
            self.tell(Notice(None))

    class _Source(InotifyFD):
        """watchdog's inotify reader, without its Observer.

        That would add a thread for each folder, stall a folder for 500 ms when a file is renamed out of it,
        and report a file that was renamed in just like one that is still being written.
        """

        def watch(self, folder: str, tell: Tell) -> Unwatch:
            on = InotifyConstants
            mask = on.IN_MOVE | on.IN_CREATE | on.IN_DELETE | on.IN_CLOSE_WRITE | on.IN_MOVE_SELF | on.IN_DELETE_SELF
            callback = _Callback(folder, tell)
            key = CallbackId(id(callback))
            return partial(
                self.remove_callbacks, [(self.add_callback(os.fsencode(folder), Mask(mask), callback, key), key)]
            )

else:
    from watchdog.observers import Observer

    class _Handler(FileSystemEventHandler):
        def __init__(self, tell: Tell) -> None:
            self.tell = tell

        def on_any_event(self, event: FileSystemEvent) -> None:
            if isinstance(event, EventsLostEvent):
                self.tell(Notice(None))
            elif not event.is_directory or isinstance(event, DirCreatedEvent | DirDeletedEvent | DirMovedEvent):
                self.tell(Notice(os.fsdecode(event.src_path)))
                if isinstance(event, FileMovedEvent | DirMovedEvent):
                    self.tell(Notice(os.fsdecode(event.dest_path), renamed_in=True))

    class _Source(Observer):  # type: ignore[valid-type, misc]
        def watch(self, folder: str, tell: Tell) -> Unwatch:
            return partial(self.unschedule, self.schedule(_Handler(tell), folder))


class Watcher:
    def __init__(self, tell: Tell) -> None:
        self._tell = tell
        self._source: _Source | None = None
        self._watches: dict[str, tuple[tuple[int, int], Unwatch]] = {}
        self._refused = ""

    def watch(self, folders: set[str], *, anew: bool = False) -> bool:
        """Watch just these folders, mending dead watches. Returns whether every one of them is watched."""
        if self._source and not self._source.is_alive():
            self._source, self._watches = None, {}
        stale = {folder for folder, (was, _) in self._watches.items() if anew or _identity(folder) != was}
        old = [self._watches.pop(folder)[1] for folder in stale | (self._watches.keys() - folders)]
        for folder in folders - self._watches.keys():
            self._add(folder)
        for unwatch in old:  # only now, so that a watch which was alive misses nothing
            with suppress(OSError, KeyError):
                unwatch()
        return len(self._watches) == len(folders)

    def _add(self, folder: str) -> None:
        try:
            if self._source is None:
                self._source = _Source()
                self._source.start()
            if identity := _identity(folder):
                self._watches[folder] = identity, self._source.watch(folder, self._tell)
        except OSError as error:
            if self._refused != str(error):
                logger.warning("{} cannot be watched, so it is scanned every few seconds instead: {}", folder, error)
            self._refused = str(error)

    def close(self) -> None:
        if self._source:
            self._source.stop()


def _identity(folder: str) -> tuple[int, int] | None:
    try:
        status = os.stat(folder)
    except OSError:
        return None
    return status.st_dev, status.st_ino

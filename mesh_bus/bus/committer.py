"""Commits the audit in groups, on a thread of its own, so that git is never on the delivery path."""

import threading
import time

from loguru import logger

from mesh_bus.audit import history
from mesh_bus.audit.store import Store
from mesh_bus.errors import MeshError

_LULL = 0.1  # seconds without a new line after which a group is committed
_LONGEST = 1.5  # seconds that a line waits if there is no lull
_RETRY = 3.0
_INDEX_EVERY = 300  # journal lines: the most that a command has to replay once the bus is quiet


class Committer:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._due = threading.Event()
        self._closing = threading.Event()
        self._indexed = 0
        self._problem = ""
        self._thread = threading.Thread(target=self._run, name="committer", daemon=True)
        self._thread.start()

    def nudge(self) -> None:
        self._due.set()

    def _run(self) -> None:
        while self._due.wait() and not self._closing.is_set():
            latest = time.monotonic() + _LONGEST
            while self._due.is_set() and time.monotonic() < latest:
                self._due.clear()
                if self._closing.wait(_LULL):
                    return
            if not self._commit():
                self._closing.wait(_RETRY)
                self._due.set()

    def _commit(self, *, last: bool = False) -> bool:
        store = self.store
        try:
            store.rotate()
            try:
                history.commit(store.home)
            finally:
                if store.position.seq - self._indexed >= _INDEX_EVERY or (last and store.ledger.unsaved):
                    store.checkpoint()
                    self._indexed = store.position.seq
        except (MeshError, OSError) as error:
            if str(error) != self._problem:
                logger.error("The audit could not be committed, and will be tried again: {}", error)
            self._problem = str(error)
            return False
        self._problem = ""
        return True

    def close(self) -> str:
        """Commit what is left. Returns why that failed, or nothing."""
        self._closing.set()
        self._due.set()
        self._thread.join()
        self._commit(last=True)
        return self._problem

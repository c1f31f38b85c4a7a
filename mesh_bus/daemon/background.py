"""Work that must never hold up a delivery, each kind on a thread of its own."""

import threading
import time
from collections.abc import Callable

from loguru import logger

from mesh_bus.errors import MeshError

_RETRY = 3.0  # seconds


class Background:
    """Runs `work` once nudges have paused for `lull` seconds, or `longest` after the first.

    `work` returns the seconds after which it wants to run again without a nudge, if it does.
    """

    def __init__(self, what: str, work: Callable[[], float | None], *, lull: float, longest: float) -> None:
        self.what, self.work, self.lull, self.longest = what, work, lull, longest
        self.problem = ""
        self._due = threading.Event()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._loop, name=what, daemon=True)

    def start(self) -> None:
        self._thread.start()
        self.nudge()

    def nudge(self) -> None:
        self._due.set()

    def run_now(self) -> float | None:
        try:
            again, self.problem = self.work(), ""
        except Exception as error:  # the thread must outlive any one failure
            if str(error) != self.problem:
                trace = None if isinstance(error, MeshError | OSError) else error
                logger.opt(exception=trace).error("{} failed, and will be tried again: {}", self.what, error)
            again, self.problem = _RETRY, str(error)
        return again

    def _loop(self) -> None:
        again = None
        while True:
            self._due.wait(again)
            latest = time.monotonic() + self.longest
            while self._due.is_set() and time.monotonic() < latest and not self._closing.is_set():
                self._due.clear()
                self._closing.wait(self.lull)
            if self._closing.is_set():
                return
            again = self.run_now()

    def close(self) -> None:
        self._closing.set()
        self._due.set()
        if self._thread.is_alive():
            self._thread.join()

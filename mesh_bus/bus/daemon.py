"""The daemon's loop: wait for a notice or a timer, look, start what may start, have it committed."""

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from queue import Empty, SimpleQueue

from loguru import logger

from mesh_bus.audit.verify import check_at_start
from mesh_bus.bus import folders, learn, moves, presence, service_log, way
from mesh_bus.bus.bus import Bus
from mesh_bus.bus.committer import Committer
from mesh_bus.bus.dispatch import Dispatcher
from mesh_bus.bus.questions import Questions, asks
from mesh_bus.bus.scan import Scan, is_current
from mesh_bus.bus.watcher import Notice, Watcher
from mesh_bus.config.home import Home
from mesh_bus.config.live import LiveConfig
from mesh_bus.errors import MeshError
from mesh_bus.memos import files
from mesh_bus.sandbox.processes import end_sessions

BATCH = 400  # files in one transaction: they share its flushes, and commands wait for it
SWEEP = 60.0  # seconds between scans of everything
POLL = 2.0  # seconds between looks at what sends no event: a missing folder, a person's own CLI, a resting agent
SETTLE = 0.1  # seconds for which lost events and new questions are gathered


def run(home: Home, *, once: bool = False, clock: Callable[[], float] = time.time) -> None:
    with presence.sole_daemon(home):
        home.make_run()
        live = LiveConfig(home)
        config = live.load()
        if config.broken:
            raise MeshError("\n".join(config.broken))
        check_at_start(home)
        service_log.start(config, quiet=once)
        end_sessions(home.marker())
        # A thread that computes would else keep a delivery waiting 5 ms after each of its system calls.
        sys.setswitchinterval(0.0005)
        daemon = Daemon(Bus(config, clock), live, once=once)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: daemon.stop())
        daemon.serve()


class Daemon:
    def __init__(self, bus: Bus, live: LiveConfig, *, once: bool) -> None:
        self.bus, self.live, self.once = bus, live, once
        self.notices: SimpleQueue[Notice] = SimpleQueue()  # safe to add to from a signal handler
        self.watcher = Watcher(self.notices.put)
        self.dispatcher = Dispatcher(bus, self.wake, once=once)
        self.questions = Questions(bus)
        self.committer = Committer(bus.store)
        self.stopping = False
        self.due: dict[str, bool] = {}  # paths to look at now, and whether each was renamed in
        self.later: dict[str, tuple[float, files.Incomplete]] = {}
        self.timers: dict[Callable[[], None], float] = {}
        self._again: set[str] = set()
        self._absent: set[str] = set()
        self._seen = 0
        self._moved = False  # the last step added to the journal, so another may have work
        self._reconsider = True

    def wake(self) -> None:
        self.notices.put(Notice(""))

    def stop(self) -> None:
        self.stopping = True
        self.wake()

    def serve(self) -> None:
        self.bus.store.drop_torn()
        self._report_config()
        self._soon(self._sweep, 0)
        try:
            while not self.stopping:
                self._step_or_recover()
                if self.once and self._idle():
                    break
                self._wait()
        finally:
            self.watcher.close()
            self.dispatcher.close()
            with suppress(OSError):
                self._tend_questions()
            problem = self.committer.close()
            logger.info("Stopped.")
        if problem and self.once:
            raise MeshError(f"The audit is written but not committed: {problem}")

    def _step_or_recover(self) -> None:
        try:
            self._step()
        except OSError as error:  # such as a full disk. The transaction counts for nothing, and a scan redoes it.
            if self.once:
                raise
            logger.error("A step failed, and will be tried again: {}", error)
            time.sleep(POLL)
            self._soon(self._sweep, 0)

    def _step(self) -> None:
        if self.live.changed():  # asked before every step, so that no memo meets rules that have been replaced
            self._reload()
        now = time.monotonic()
        for timer in [timer for timer, at in self.timers.items() if at <= now]:
            del self.timers[timer]
            timer()
        for path in [path for path, (at, _) in self.later.items() if at <= now]:
            del self.later[path]
            self.due.setdefault(path, False)
            self._again.add(path)
        self._look()
        self.dispatcher.step()
        self._follow_up()

    def _look(self) -> None:
        """Look at a batch of files, memos and answers alike."""
        if not self.due:
            return
        with self.bus.transaction():
            scan = Scan(self.bus)
            for path in list(islice(self.due, BATCH)):
                at_once, again = self.due.pop(path), path in self._again
                self._again.discard(path)
                try:
                    if self.bus.folder_of(path):
                        scan.look(path, at_once=at_once, again=again)
                    else:
                        self._soon(self._tend_questions, SETTLE)
                        self.questions.look(path, at_once=at_once)
                except files.Incomplete as wait:
                    self.later[path] = time.monotonic() + wait.seconds, wait
                except (OSError, MeshError) as error:  # one bad file stops nothing else
                    logger.error("{} could not be taken, and will be tried again: {}", path, error)
                    self.later[path] = time.monotonic() + 5 * POLL, files.Incomplete(0, is_open=True)

    def _follow_up(self) -> None:
        bus = self.bus
        with bus.store.lock:
            touched, bus.ledger.touched = bus.ledger.touched, set()
            records = [bus.ledger.open[memo] for memo in touched if memo in bus.ledger.open]
            if not touched.isdisjoint(self.questions.asking) or any(map(asks, records)):
                self._soon(self._tend_questions, SETTLE)
            waits = any(record.state == "waiting" and not record.delivered for record in records)
            if waits or bus.totals.stuck or bus.totals.obstacles or bus.totals.resting or bus.totals.commits:
                self._soon(self._poll, POLL)
        self._moved, self._seen = bus.store.position.seq != self._seen, bus.store.position.seq
        if self._moved:
            self.committer.nudge()

    def _soon(self, timer: Callable[[], None], seconds: float) -> None:
        self.timers[timer] = min(self.timers.get(timer, float("inf")), time.monotonic() + seconds)

    def _idle(self) -> bool:
        """For --once: nothing more can move. A file that somebody still has open is left for the next run."""
        settling = any(not wait.is_open for _, wait in self.later.values())
        return not (self.due or settling or self.dispatcher.jobs or self._moved)

    def _wait(self) -> None:
        next_at = min([*self.timers.values(), *(at for at, _ in self.later.values())])
        with suppress(Empty):
            self._take(self.notices.get(timeout=0 if self.due or self._moved else max(next_at - time.monotonic(), 0)))
            while True:
                self._take(self.notices.get_nowait())

    def _take(self, notice: Notice) -> None:
        path = notice.path
        if path is None:
            self._soon(self._mend, SETTLE)
        elif files.is_memo(os.path.basename(path)):
            if self.bus.folder_of(path) or path.startswith(f"{self.bus.home.questions}/"):
                self.due[path] = notice.renamed_in
                self.later.pop(path, None)

    # Timers.

    def _mend(self) -> None:
        self._sweep(anew=True)

    def _sweep(self, *, anew: bool = False) -> None:
        """Scan everything, whatever events did or did not come."""
        self._soon(self._sweep, SWEEP)
        bus = self.bus
        with bus.transaction():
            learn.learn_nodes(bus)
            if self._reconsider:
                learn.reconsider(bus)
            self._watch(anew=anew)
            moves.sweep(bus.store, bus.folders)
            for folder in bus.folders:
                fresh = [f"{folder}/{name}" for name in folders.names_in(folder) if files.is_memo(name)]
                for path in sorted((path for path in fresh if path not in bus.ledger.by_path), key=_age):
                    self.due.setdefault(path, False)
            for record in list(bus.ledger.open.values()):
                if not is_current(record, files.stamp(record.path)):
                    self.due.setdefault(record.path, False)
            self._route_waiting()
            for path in self.questions.paths():
                self.due.setdefault(path, False)
        self._soon(self._tend_questions, SETTLE)
        self._reconsider = False

    def _reload(self) -> None:
        config = self.live.load()
        with self.bus.store.lock:
            self.bus.configure(config)
        self._report_config()
        self._reconsider = True
        self._soon(self._sweep, 0)

    def _report_config(self) -> None:
        logger.info("Watching {} nodes for {}.", len(self.bus.config.registry.nodes), self.bus.home.root)
        for problem in self.bus.config.problems:
            logger.warning("{}", problem)

    def _watch(self, *, anew: bool) -> None:
        bus = self.bus
        bus.home.make_run()
        ours = {str(self.questions.open), str(self.questions.answered), str(bus.home.run)}
        self._absent = {name for name in bus.config.registry.nodes if bus.trouble(name)}
        wanted = {path for path, folder in bus.folders.items() if folder.origin.node not in self._absent}
        for path in wanted | ours:
            with suppress(OSError):
                folders.make(path, bus.home.root)
        wanted |= ours | self.live.folders()
        if not self.watcher.watch(wanted, anew=anew):
            self._soon(self._sweep, POLL)
        if self._absent:
            self._soon(self._poll, POLL)

    def _poll(self) -> None:
        bus = self.bus
        with bus.transaction():
            learn.learn_nodes(bus)
            self._route_waiting()
            if not all(map(bus.trouble, self._absent)):
                self._soon(self._sweep, 0)
        if self._absent or any(r.state == "waiting" and not r.delivered for r in list(bus.ledger.open.values())):
            self._soon(self._poll, POLL)

    def _route_waiting(self) -> None:
        bus = self.bus
        for record in [r for r in bus.ledger.open.values() if r.state == "waiting" and not r.delivered]:
            if not (record.node and bus.trouble(record.node)) and files.stamp(record.path) == record.stamp:
                way.route_again(bus, record)

    def _tend_questions(self) -> None:
        with self.bus.transaction():
            changed = self.questions.tend()
        if changed:
            self.committer.nudge()


def _age(path: str) -> tuple[int, str]:
    """Files found by a scan are taken in the order in which they were written."""
    stamp = files.stamp(path)
    return int(stamp.split("-", 2)[2]) if stamp else 0, path

"""Asking a node's git from the daemon's loop, which must not wait for one slow repo."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

from mesh_bus.errors import GitError
from mesh_bus.git.forbidden import GitForbidden, no_git

T = TypeVar("T")

PATIENCE = 0.1  # seconds for which the loop waits for an answer, so that memos keep their order in any usual repo
PATIENCE_ONCE = 5.0  # the same under `run --once`, which has nobody waiting for the next delivery


class GitQuestions(Generic[T]):
    """One question for any node. Git's answers are remembered until the repo changes, so most take no process."""

    def __init__(self, ask: Callable[[str], T], wake: Callable[[], None], *, once: bool) -> None:
        self._ask, self._wake, self._once = ask, wake, once
        self._slow: dict[str, Future[T]] = {}  # by node: the questions that the loop has stopped waiting for

    def answers(self, nodes: Iterable[str]) -> dict[str, T | GitError]:
        """A node whose git is still at it is left out. The loop is woken once that has answered."""
        found: dict[str, T | GitError] = {}
        for node in nodes:
            try:
                if (answer := self._answer(node)) is not None:
                    found[node] = answer
            except GitError as error:
                found[node] = error
        return found

    def _answer(self, node: str) -> T | None:
        slow = self._slow.get(node)
        if slow and not slow.done():
            return None
        self._slow.pop(node, None)
        try:
            with no_git():
                return self._ask(node)
        except GitForbidden:
            pass
        # A late answer is only used by way of git's memory above, which knows whether it is out of date.
        if slow and isinstance(error := slow.exception(), GitError):
            raise error
        asked: Future[T] = Future()
        threading.Thread(target=self._ask_git, args=(node, asked), name=f"git {node}", daemon=True).start()
        patience = PATIENCE_ONCE if self._once else PATIENCE
        if wait([asked], 0 if slow else patience).done:
            return asked.result()
        self._slow[node] = asked
        asked.add_done_callback(lambda _: self._wake())
        return None

    def _ask_git(self, node: str, asked: Future[T]) -> None:
        try:
            asked.set_result(self._ask(node))
        except Exception as error:  # it is raised again in the loop
            asked.set_exception(error)

"""Asking a node's git from the daemon's loop, which must not wait for one slow repo."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from mesh_bus.errors import GitError
from mesh_bus.git.forbidden import GitForbidden, no_git

T = TypeVar("T")

PATIENCE = 0.1  # seconds for which the loop waits for an answer
PATIENCE_ONCE = 5.0  # the same under `run --once`, which has nobody waiting for the next delivery
PLACE_KEPT = 5.0  # seconds for which a node whose git is slow keeps its claim on the next free session
_FAILURE_STANDS = 2.0  # seconds for which a slow failure is the answer, before git is asked again


@dataclass
class _Question(Generic[T]):
    asked: float = field(default_factory=time.monotonic)
    answered: float = 0.0
    answer: Future[T] = field(default_factory=Future)


class GitQuestions(Generic[T]):
    """One question for any node. Git's answers are remembered until the repo changes, so most take no process."""

    def __init__(self, ask: Callable[[str], T], wake: Callable[[], None], *, once: bool) -> None:
        self._ask, self._wake, self._once = ask, wake, once
        self._slow: dict[str, _Question[T]] = {}  # by node: the questions that the loop has stopped waiting for

    def answer(self, node: str) -> T | GitError | None:
        """None while git is still at it. The loop is woken once it has answered."""
        try:
            return self._answer(node)
        except GitError as error:
            return error

    def may_answer_soon(self, node: str) -> bool:
        return node in self._slow and time.monotonic() - self._slow[node].asked < PLACE_KEPT

    def _answer(self, node: str) -> T | None:
        slow = self._slow.get(node)
        if slow and not slow.answer.done():
            return None
        # A late answer is only used by way of git's memory, which knows whether it is out of date.
        with suppress(GitForbidden), no_git():
            remembered = self._ask(node)
            self._slow.pop(node, None)
            return remembered
        if slow and isinstance(error := slow.answer.exception(), GitError):
            if self._once or time.monotonic() - slow.answered < _FAILURE_STANDS:
                raise error
        self._slow.pop(node, None)
        question: _Question[T] = _Question()
        threading.Thread(target=self._ask_git, args=(node, question), name=f"git {node}", daemon=True).start()
        patience = PATIENCE_ONCE if self._once else PATIENCE
        if wait([question.answer], 0 if slow else patience).done:
            return question.answer.result()
        self._slow[node] = question
        question.answer.add_done_callback(lambda _: self._wake())
        return None

    def _ask_git(self, node: str, question: _Question[T]) -> None:
        try:
            question.answer.set_result(self._ask(node))
        except Exception as error:  # it is raised again in the loop
            question.answered = time.monotonic()
            question.answer.set_exception(error)

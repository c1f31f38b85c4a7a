"""Keeping git out of the places where everybody would wait for it: the journal's lock, and the daemon's loop."""

import threading


class GitForbidden(RuntimeError):
    """Git was about to start where it must not. Ask it beforehand, and hand its answer in."""


class _Depth(threading.local):
    value = 0


_depth = _Depth()


class no_git:
    """Inside it, this thread can use only those of git's answers that are remembered."""

    def __enter__(self) -> None:
        _depth.value += 1

    def __exit__(self, *_: object) -> None:
        _depth.value -= 1


def require_allowed(verb: str) -> None:
    if _depth.value:
        raise GitForbidden(f"git {verb} would keep every delivery waiting")

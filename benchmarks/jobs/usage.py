"""Adds up the journal's `spent` lines."""

from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass
from typing import Any


@dataclass(frozen=True)
class Usage:
    turns: int = 0  # the calls of the workers, in all of the job's nodes
    review_turns: int = 0
    tokens: int = 0
    input: int = 0
    cached: int = 0
    usd: float = 0.0  # with the review
    review_usd: float = 0.0
    unpriced_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*(mine + theirs for mine, theirs in zip(astuple(self), astuple(other), strict=True)))

    @property
    def cached_share(self) -> float | None:
        return self.cached / self.input if self.input else None

    @property
    def review_share(self) -> float | None:
        return self.review_usd / self.usd if self.usd else None


def total(journal: Iterable[Mapping[str, Any]]) -> Usage:
    """A call that failed is journalled with no tokens, and is no turn."""
    return sum((_call(line) for line in journal if line["event"] == "spent" and line.get("tokens")), Usage())


def _call(line: Mapping[str, Any]) -> Usage:
    review, usd = bool(line.get("review")), line.get("usd")
    return Usage(
        turns=int(not review),
        review_turns=int(review),
        tokens=line["tokens"],
        input=line.get("input") or 0,
        cached=line.get("cached") or 0,
        usd=usd or 0.0,
        review_usd=(usd or 0.0) if review else 0.0,
        unpriced_tokens=line["tokens"] if usd is None else 0,
    )

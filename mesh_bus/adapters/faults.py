"""What a provider's failure means, and whether to try again, rest or give up. The same for every kind of agent."""

import math
import random
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from enum import Enum, auto

from mesh_bus.adapters.contract import Failed, Unavailable
from mesh_bus.text import one_line

PAUSES = (0.5, 2.0, 5.0)  # between tries, when the provider names no time
PATIENCE = 15.0  # from the first fault to the last try
OUTAGE_REST = 60.0
QUOTA_REST = 3600.0
LONGEST_REST = 86400.0

_CONTEXT = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input) (is )?too long|maximum prompt length"
    r"|exceeds the maximum number of tokens|input tokens exceed|ContextWindowExceeded",
    re.I,
)
_QUOTA = re.compile(
    r"insufficient[ _](quota|credits|balance|funds)|credit balance|usage limit|spend(ing)? (limit|cap)"
    r"|(exceeded|exhausted) your .{0,20}quota|quota .{0,20}(exceeded|exhausted)",
    re.I,
)
_KEY = re.compile(r"api[ _-]?key (not valid|expired)|API_KEY_INVALID|(invalid|incorrect)[ _](x-)?api[ _-]?key", re.I)
_MODEL = re.compile(r"model_not_found|(unknown|invalid|not a valid) model|model \S+ (not found|does not exist)", re.I)
_THINKING = re.compile(r"signature\W+in\W+thinking|thinking\W+blocks? .{0,60}cannot be modified", re.I)
_STATUS = re.compile(r"\b(?:status|code|HTTP|error)\W{1,4}([45]\d\d)\b", re.I)
_HINT = re.compile(r"(?:retryDelay\W+|(?:retry|try again) in )((?:[\d.]+ ?(?:ms|[hms])[a-z]* ?)+)", re.I)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


class Kind(Enum):
    PASSING = auto()  # a rate limit, an outage, a time-out or a dead endpoint
    QUOTA = auto()
    KEY = auto()
    MODEL = auto()
    CONTEXT = auto()
    THINKING = auto()  # signed thinking that does not match the conversation before it
    REQUEST = auto()


@dataclass
class Fault(Exception):
    """A model call that gave no reply. Its text holds no key."""

    status: int | None  # None: no HTTP status came back, though the text may name one
    text: str
    retry_after: float | None = None
    cut_off: bool = False  # the provider may have done the work, and may bill it

    def __str__(self) -> str:
        return (f"HTTP {self.status}: " if self.status else "") + one_line(self.text, 300).rstrip(".")

    @property
    def wait(self) -> float | None:
        """How long the provider asked to be left alone, in a header or in words."""
        seconds = _hinted(self.text) if self.retry_after is None else self.retry_after
        return None if seconds is None else min(seconds, LONGEST_REST)

    @property
    def kind(self) -> Kind:
        named = _STATUS.search(self.text)
        status = self.status or (int(named[1]) if named else None)
        if status == 402 or _QUOTA.search(self.text):
            # Gemini calls its per-minute limit a quota too, but then says when to come back.
            return Kind.PASSING if self.retry_after is None and _hinted(self.text) is not None else Kind.QUOTA
        if status in (401, 403) or _KEY.search(self.text):
            return Kind.KEY
        if status in (408, 409, 425, 429):
            return Kind.PASSING
        if status == 413 or _CONTEXT.search(self.text):
            return Kind.CONTEXT
        if _THINKING.search(self.text):
            return Kind.THINKING
        if status == 404 or _MODEL.search(self.text):
            return Kind.MODEL
        return Kind.PASSING if status is None or status >= 500 else Kind.REQUEST


def verdict(fault: Fault, who: str, key_variable: str | None = None) -> Unavailable | Failed:
    """How a session ends on a fault that will not be tried again. `who` names the model or the program."""
    match fault.kind:
        case Kind.PASSING:
            problem = f"{who} is not answering ({fault}); it is tried again after a rest"
            return Unavailable(f"{problem}, so check the provider if this lasts.", fault.wait or OUTAGE_REST)
        case Kind.QUOTA:
            problem = f"{who} has spent its quota ({fault}); add credit or wait for it to reset."
            return Unavailable(problem, fault.wait or QUOTA_REST)
        case Kind.KEY:
            remedy = f"put a valid key in {key_variable}" if key_variable else "name a valid key with api_key_env"
            return Unavailable(f"{who} refused the key ({fault}); {remedy} and restart the daemon.", None)
        case Kind.MODEL:
            return Unavailable(f"{who} was not found ({fault}); correct its model or api_base in mesh.yaml.", None)
        case Kind.CONTEXT:
            remedy = "shorten the memo or the node's instructions, lower max_tokens, or use a larger context"
            return Failed(f"The request does not fit the context window of {who} ({fault}); {remedy}.")
        case Kind.REQUEST | Kind.THINKING:
            return Failed(f"{who} rejected the request ({fault}); correct the agent in mesh.yaml or use another.")


class Backoff:
    """The tries of one model call."""

    def __init__(self) -> None:
        self._pauses = iter(PAUSES)
        self._first: float | None = None

    def pause(self, fault: Fault, now: float, longest: float = 0) -> float | None:
        """Seconds to wait before the next try, or None. A wait that the provider names may take up to `longest`."""
        self._first = now if self._first is None else self._first
        usual = next(self._pauses, None)
        if usual is None or fault.kind is not Kind.PASSING:
            return None
        if fault.wait is not None and fault.wait <= longest:
            self._first += fault.wait
            return fault.wait
        # Jitter keeps parallel sessions from coming back together.
        pause = usual * random.uniform(0.8, 1.2) if fault.wait is None else fault.wait
        return pause if now + pause <= self._first + PATIENCE else None


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The Retry-After header in seconds from now, whether it gives seconds or a date."""
    value = next((value for name, value in headers.items() if name.lower() == "retry-after"), "")
    try:
        date = parsedate_tz(value)
        seconds = mktime_tz(date) - time.time() if date else float(value)
    except (ValueError, OverflowError):
        return None
    return max(seconds, 0.0) if math.isfinite(seconds) else None


def _hinted(text: str) -> float | None:
    hint = _HINT.search(text)
    parts = re.findall(r"(\d+(?:\.\d+)?) ?(ms|[hms])", hint[1].lower()) if hint else []
    return sum(float(number) * _SECONDS[unit] for number, unit in parts) if parts else None

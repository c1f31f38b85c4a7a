"""What the journal knows of one copy of a memo."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

State = Literal["waiting", "running", "held", "awaiting_answer", "done", "rejected"]
OPEN: tuple[State, ...] = ("waiting", "running", "held", "awaiting_answer")
CLOSED: tuple[State, ...] = ("done", "rejected")


class Approval(TypedDict):
    by: str
    time: str
    overrides: bool  # given while a person's own CLI was at work in the node


class Unsent(TypedDict):
    """A memo that a session wrote and that has not left yet. Its bytes are in the audit."""

    name: str
    sha: str


class Call(TypedDict):
    """A call of a `confirm` tool, exactly as the operator is shown it."""

    tool: str
    arguments: dict[str, Any]
    setup: str  # a fingerprint of the tool's config


class DraftFile(TypedDict):
    path: str
    sha: str
    replaces: str


@dataclass
class Record:
    """A journal line that names a memo sets those of these fields that it carries."""

    id: str
    first: int  # the line that first named it: the order of arrival
    since: str
    state: State = "waiting"
    reason: str = ""
    holds: dict[str, str] = field(default_factory=dict)  # why it is held, by kind
    detail: str = ""  # what the operator must see before approving: a call's arguments, or a diff
    asked: int = 0  # the line that last changed what is asked of the operator
    unclear: str = ""  # an answer to that which was neither yes nor no

    # The file.
    path: str = ""
    stamp: str = ""
    sha: str = ""  # of its bytes, which are in the audit; empty while it cannot be read
    original: str = ""  # the same, before any session wrote to it
    as_sent: str = ""  # the same, when it was delivered: all that its sender is known to have seen
    author: str = ""  # its From, as written
    address: str = ""  # its To, as written
    subject: str = ""
    priority: str = ""
    type: str = ""

    # Its route.
    place: Literal["inbox", "incoming", "outgoing", "session", "link"] = "inbox"
    origin: str | None = None  # the node it was dropped in or written by
    sender: str | None = None  # None: the operator
    node: str | None = None
    delivered: bool = False
    served: list[str] = field(default_factory=list)  # recipients that already have their own copy
    crossed: bool = False  # the operator let it cross between organizations
    foreign: bool = False  # it was found in a folder of another organization than its author's

    overseen: str = ""  # its sha when the overseer was asked to place it
    proposal: str = ""  # the recipient that the overseer proposes
    about: str = ""  # for the overseer's own memo: the one to be placed

    # Across the link: a memo that goes to another host, and one that came from another.
    name: str = ""  # of its file, while it has none here
    cc: bool = False
    host: str = ""
    leg: Literal["", "queued", "leaving", "sent"] = ""
    share: int = 0  # the sessions of its thread that went with it
    heard: int = 0  # the newest receipt
    worked: bool = False  # a receipt has said that it had a session there
    again: bool = False  # it was lost after the server had it
    stated: int = 0  # of one that came from another host: the line that its newest receipt is of
    notes: str | None = None  # its Completion Notes, if they may cross
    via: str = ""  # the host that sent it
    redirected: bool = False  # by a rule of the host that sends it
    by_hand: bool = False  # that host found it in a node's inbox
    bound_for: str = ""  # the recipient that was chosen there
    waits: bool = False  # work there waits for it
    allowance: int = 0  # the sessions that came with it, less any that went back `unused`
    unused: int = 0

    # Its thread.
    thread: str = ""
    waiter: str = ""  # the memo whose work waits for this one
    awaits: list[str] = field(default_factory=list)

    # The leash.
    unasked: str = ""  # why it never runs without an approval
    approval: Approval | None = None
    lifted: list[str] = field(default_factory=list)
    extra_sessions: int = 0  # how many it may reach although its thread is at its cap

    queued: bool = False  # nothing about the memo itself keeps it from running
    turn: int = 0  # how many sessions its node had had when it was delivered

    # Its sessions.
    sessions: list[str] = field(default_factory=list)
    void_session: str = ""  # the latest that got no reply and did nothing, and so is not among them
    question: str = ""
    handover: list[str] = field(default_factory=list)  # answers and setbacks that the next session is told
    unsent: list[Unsent] = field(default_factory=list)
    call: Call | None = None
    granted: bool = False  # the operator has approved that call, or the draft
    early: bool = False  # archived by hand with actions still open
    closed_at: str = ""

    # Its change.
    aside: bool = False  # there is one, in .run/changes/
    prefix: str | None = None  # from the top of the repo that it belongs to; None: it belongs to none
    branch: str = ""  # that it began on, or that the operator has sent it to
    delay: str = ""  # why it waits
    elsewhere: str | None = None  # the branch that the node is on instead
    lost: bool = False  # an earlier one went with .run/
    finished: str = ""  # the agent that passed the gate; only the landing is left
    summary: str = ""  # that agent's notes, for STATE.md
    shown: str = ""  # a fingerprint of the diff that it is held with
    cleared: str = ""  # the same, once the operator has approved it
    landed: int = 0  # the number of its latest landing
    worked_in: str = ""  # the node of its latest session
    landed_in: str = ""
    undone: bool = False
    revision: str | None = None  # its latest commit

    # Only in a home of format 1.
    work: dict[str, str] = field(default_factory=dict)  # files that sessions left in the node, with their fingerprints
    draft: list[DraftFile] = field(default_factory=list)  # of a rule change

    @property
    def is_finished(self) -> bool:
        return bool(self.finished or (self.draft and self.granted))

    @property
    def away(self) -> bool:
        """Whether another host may have it, so that it is past changing here."""
        return bool(self.host) and self.delivered

"""What hosts send each other: a line of JSON, then a memo's bytes unchanged. All of it is checked on arrival."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field, StringConstraints, TypeAdapter

from mesh_bus.journal.values import State
from mesh_bus.text import one_line, printable

NOTES = 20_000  # characters
LISTED = 10_000  # memos in one report
ATTACHED_BYTES = 1_000_000_000  # of one memo: the most that attachments_mb can be

Id = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{12}$")]
Count = Annotated[int, Field(ge=0, lt=2**53)]
Name = Annotated[str, StringConstraints(min_length=1, max_length=100), AfterValidator(printable)]
Line = Annotated[str, AfterValidator(lambda text: one_line(text, 1000))]


class Listed(BaseModel):
    """One attachment. Its bytes have come before, in pieces."""

    name: str
    sha: str
    size: Annotated[int, Field(ge=0, le=ATTACHED_BYTES)]


class Piece(BaseModel):
    """A part of the attachments of a memo that is yet to come."""

    kind: Literal["piece"] = "piece"
    id: Id
    offset: Annotated[int, Field(ge=0, le=ATTACHED_BYTES)]


class Parcel(BaseModel):
    """One recipient's copy of a memo."""

    kind: Literal["memo"] = "memo"
    id: Id
    thread: Id
    sender: Name | None  # None: the operator of the sending host
    to: Name
    name: Line
    allowance: Count = 0  # sessions that its thread may have because of it
    cc: bool = False
    waits: bool = False
    backlog: bool = False
    redirected: bool = False  # a rule chose its recipient, and that happens once
    by_hand: bool = False  # it was found in an inbox, and a person may have put it in this recipient's too
    worked: bool = False  # it is sent again, and had had a session on the host that has lost it
    attachments: Annotated[list[Listed], Field(max_length=1000)] = []


class Receipt(BaseModel):
    """How a memo stands on the host that it went to."""

    kind: Literal["receipt"] = "receipt"
    id: Id
    seq: Count  # in that host's journal, so that an old receipt never replaces a newer
    state: State
    reason: Line
    notes: Annotated[str, AfterValidator(lambda text: printable(text[:NOTES]))] | None = None  # None: withheld
    unused: Count = 0  # of its allowance
    worked: bool = False  # it has had a session
    replaces: Count | None = None  # a receipt that it outranks whatever its `seq`, as that journal may be an older one


class Missing(BaseModel):
    """A host does not have a memo that its sender has listed."""

    kind: Literal["missing"] = "missing"
    id: Id
    heard: Count  # as listed, so that a late answer changes nothing


class Row(BaseModel):
    """What the scanner says of one node."""

    node: Name
    status: Literal["blocked", "quiet", "active", "unknown", "missing"]
    evidence: Line
    last_updated: Annotated[str, StringConstraints(pattern=r"^\d{4}-\d\d-\d\d$")] | None
    focus: Line | None
    next_actions: Annotated[list[Line], AfterValidator(lambda actions: actions[:3])]


class Report(BaseModel):
    """A host's news for another. The server keeps only the latest."""

    rows: list[Row]
    handed_over: Annotated[dict[Id, Count], Field(max_length=LISTED)]  # see tracing.py
    is_first: bool  # since it connected, so it may have lost something and wants a report in return


Head = Parcel | Piece | Receipt | Missing
ROWS = TypeAdapter(list[Row])
_HEAD: TypeAdapter[Head] = TypeAdapter(Annotated[Head, Field(discriminator="kind")])


def pack(head: Head, body: bytes = b"") -> bytes:
    return b"%s\n%s" % (head.model_dump_json().encode(), body)


def unpack(message: bytes) -> tuple[Head, bytes]:
    """Raises ValueError for anything else."""
    head, _, body = message.partition(b"\n")
    return _HEAD.validate_json(head), body

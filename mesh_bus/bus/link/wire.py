"""What hosts send each other: a line of JSON, then a memo's bytes unchanged. All of it is checked on arrival."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field, StringConstraints, TypeAdapter

from mesh_bus.audit.record import State
from mesh_bus.text import one_line, printable

NOTES = 20_000  # characters

Id = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{12}$")]
Count = Annotated[int, Field(ge=0, lt=2**53)]
Name = Annotated[str, StringConstraints(min_length=1, max_length=100), AfterValidator(printable)]
Line = Annotated[str, AfterValidator(lambda text: one_line(text, 1000))]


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


class Receipt(BaseModel):
    """How a memo stands on the host that it went to."""

    kind: Literal["receipt"] = "receipt"
    id: Id
    seq: Count  # in that host's journal, so that an old receipt never replaces a newer
    state: State
    reason: Line
    notes: Annotated[str, AfterValidator(lambda text: printable(text[:NOTES]))] | None = None  # None: withheld
    unused: Count = 0  # of its allowance


class Row(BaseModel):
    """What the scanner says of one node."""

    node: Name
    status: Literal["blocked", "quiet", "active", "unknown", "missing"]
    evidence: Line
    last_updated: Annotated[str, StringConstraints(pattern=r"^\d{4}-\d\d-\d\d$")] | None
    focus: Line | None
    next_actions: Annotated[list[Line], AfterValidator(lambda actions: actions[:3])]


ROWS = TypeAdapter(list[Row])
_HEAD: TypeAdapter[Parcel | Receipt] = TypeAdapter(Annotated[Parcel | Receipt, Field(discriminator="kind")])


def pack(head: Parcel | Receipt, body: bytes = b"") -> bytes:
    return b"%s\n%s" % (head.model_dump_json().encode(), body)


def unpack(message: bytes) -> tuple[Parcel | Receipt, bytes]:
    """Raises ValueError for anything else."""
    head, _, body = message.partition(b"\n")
    return _HEAD.validate_json(head), body

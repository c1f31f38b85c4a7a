"""What every line of the journal has, and how one becomes an object. The kinds of line are in events.py."""

from enum import Enum
from typing import Any, ClassVar, Final, Literal, TypeAlias, TypeVar, dataclass_transform

T = TypeVar("T")


class Absent(Enum):
    """The value of a field that a line does not carry. That is not the same as None, which is written as null."""

    ABSENT = "absent"

    def __bool__(self) -> Literal[False]:
        return False


ABSENT: Final = Absent.ABSENT
Maybe: TypeAlias = T | Absent
KINDS: dict[str, "type[Event]"] = {}  # by the name in the line's `event`


@dataclass_transform(kw_only_default=True)
class Event:
    """A subclass declares its fields as a dataclass would, and mypy checks them as such.

    It is no real dataclass, because making ninety of those would add 40 ms to every command. An instance holds only
    the fields that it was given, and so does its line.
    """

    # The store fills these in.
    seq: int
    time: str
    event: str
    memo: str | None
    node: str | None

    is_bookkeeping: ClassVar[bool] = False  # such a line tells a person nothing, so `log` leaves it out

    def __init_subclass__(cls, name: str = "", also: tuple[str, ...] = (), bookkeeping: bool = False) -> None:
        """A class without a `name` only declares fields that several events share."""
        if name:
            cls.event, cls.is_bookkeeping = name, bookkeeping
            KINDS.update(dict.fromkeys((name, *also), cls))

    def __init__(self, **fields: object) -> None:
        self.__dict__ = fields

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.fields()})"

    def fields(self) -> dict[str, Any]:
        """The line as JSON has it."""
        return {name: value for name, value in self.__dict__.items() if value is not ABSENT}

"""Whether a rule of routes.yaml matches."""

import fnmatch
import re
from collections.abc import Iterable, Sequence

from mesh_bus.config.registry import Node
from mesh_bus.config.routes import Rule
from mesh_bus.memos.memo import Memo, first_word
from mesh_bus.routing.addresses import fold

Party = Node | str  # a node, or the text of a From or To that names none

_LITERAL_BRACKET = re.compile(r"\[(?!!?(?:\w-\w)+\])")  # "[urgent]*" means those brackets; "[0-9]" is a range
_GROUP = re.compile(r"^(org|tag): *")


class Matcher:
    """A rule with its globs compiled."""

    def __init__(self, rule: Rule) -> None:
        match = rule.match
        self.rule = rule
        self.about_parties_only = not (match.subject or match.type or match.priority or match.file)
        subjects = (" ".join(glob.split()) for glob in match.subject)  # spaced as a memo's subject is
        self._subject, self._type = _compiled(subjects), _compiled(match.type)
        self._priority, self._file = _compiled(match.priority), _compiled(match.file)
        self._sender, self._to = _Parties(match.sender), _Parties(match.to)

    def fits(self, memo: Memo, file_name: str) -> bool:
        """The part that is the same for every recipient."""
        return self.about_parties_only or (
            _matches(self._subject, memo.subject)
            and _matches(self._type, memo.type)
            and _matches(self._file, file_name)
            and (
                _matches(self._priority, memo.priority)
                or _matches(self._priority, first_word(memo.priority) or "normal")
            )
        )

    def is_from(self, sender: Party) -> bool:
        return self._sender.include(sender)

    def is_to(self, recipient: Party) -> bool:
        return self._to.include(recipient)


class _Parties:
    def __init__(self, globs: Sequence[str]) -> None:
        globs = [_GROUP.sub(r"\1:", fold(glob)) for glob in globs]
        self._anyone = not globs
        # Apart, so that "*web*" does not match every node with the tag web.
        self._names = _compiled(glob for glob in globs if not _GROUP.match(glob))
        self._groups = _compiled(glob for glob in globs if _GROUP.match(glob))
        self._known: dict[str, bool] = {}

    def include(self, party: Party) -> bool:
        if self._anyone:
            return True
        if isinstance(party, str):
            return _any(self._names, [party])
        if party.name not in self._known:
            groups = [f"org:{party.organization}", *(f"tag:{tag}" for tag in party.tags)]
            self._known[party.name] = _any(self._names, [party.name, *party.aliases]) or _any(self._groups, groups)
        return self._known[party.name]


def _compiled(globs: Iterable[str]) -> re.Pattern[str] | None:
    pattern = "|".join(fnmatch.translate(_LITERAL_BRACKET.sub("[[]", fold(glob))) for glob in globs)
    return re.compile(pattern) if pattern else None


def _matches(pattern: re.Pattern[str] | None, text: str) -> bool:
    return pattern is None or pattern.match(text.casefold()) is not None


def _any(pattern: re.Pattern[str] | None, texts: list[str]) -> bool:
    return pattern is not None and any(pattern.match(fold(text)) for text in texts)

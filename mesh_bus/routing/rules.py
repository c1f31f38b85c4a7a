"""Whether a rule of routes.yaml matches."""

import fnmatch
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType

from mesh_bus.config.registry import Node, Registry
from mesh_bus.config.routes import Routes, Rule
from mesh_bus.config.schema import closest, did_you_mean
from mesh_bus.memos.memo import PRIORITIES, Memo, first_word, rank
from mesh_bus.routing.addresses import fold
from mesh_bus.routing.senders import is_person

Party = Node | str  # a node, or the text of a From or To that names none

Former = Mapping[str, Sequence[str]]  # each name that a node once had, and the nodes that may be it now
NONE_GONE: Former = MappingProxyType({})
OPERATOR = "operator"  # what a rule's `from` calls a sender that is no node

_TEXT = "text:"  # begins a value that is meant for a header's text, and names no node on purpose
_LITERAL_BRACKET = re.compile(r"\[(?!!?(?:\w-\w)+\])")  # "[urgent]*" means those brackets; "[0-9]" is a range
_GROUP = re.compile(r"^(org|tag): *")


class Matcher:
    """A rule with its globs compiled."""

    def __init__(self, rule: Rule, registry: Registry | None = None, former: Former = NONE_GONE) -> None:
        match = rule.match
        self.rule = rule
        self.about_parties_only = not (match.subject or match.type or match.priority or match.file)
        subjects = (" ".join(glob.split()) for glob in match.subject)  # spaced as a memo's subject is
        self._subject, self._type = _compiled(subjects), _compiled(match.type)
        self._priority, self._file = _compiled(match.priority), _compiled(match.file)
        # A rule that stops memos goes on doing so after a rename or a typo. One that opens the way does not.
        stops = registry is not None and rule.action != "deliver" and not rule.cross_organizations
        self._sender, self._to = (
            _Parties([*globs, *(_meant(globs, registry, former) if stops and registry else ())])
            for globs in (match.sender, match.to)
        )

    def fits(self, memo: Memo, file_name: str) -> bool:
        """The part that is the same for every recipient."""
        return self.about_parties_only or (
            _matches(self._subject, memo.subject)
            and _matches(self._type, memo.type)
            and _matches(self._file, file_name)
            and (
                _matches(self._priority, memo.priority)
                or _matches(self._priority, first_word(memo.priority) or "normal")
                or (rank(memo.priority) != rank("") and _matches(self._priority, PRIORITIES[rank(memo.priority)]))
            )
        )

    def is_from(self, sender: Party) -> bool:
        return self._sender.include(sender)

    def is_to(self, recipient: Party) -> bool:
        return self._to.include(recipient)


class _Parties:
    def __init__(self, globs: Sequence[str]) -> None:
        self._anyone = not globs
        self._texts = _compiled(glob[len(_TEXT) :].strip() for glob in globs if fold(glob).startswith(_TEXT))
        globs = [_GROUP.sub(r"\1:", fold(glob)) for glob in globs if not fold(glob).startswith(_TEXT)]
        # Apart, so that "*web*" does not match every node with the tag web.
        self._names = _compiled(glob for glob in globs if not _GROUP.match(glob))
        self._groups = _compiled(glob for glob in globs if _GROUP.match(glob))
        self._known: dict[str, bool] = {}

    def include(self, party: Party) -> bool:
        if self._anyone:
            return True
        if isinstance(party, str):
            return _any(self._names, [party]) or _any(self._texts, [party])
        if party.name not in self._known:
            groups = [f"org:{party.organization}", *(f"tag:{tag}" for tag in party.tags)]
            self._known[party.name] = _any(self._names, [party.name, *party.aliases]) or _any(self._groups, groups)
        return self._known[party.name]


def _meant(globs: Sequence[str], registry: Registry, former: Former) -> Iterator[str]:
    """The nodes that values which name none may have been meant for."""
    for glob in _naming_nothing(globs, registry):
        parties = _Parties([glob])
        heirs = [heir for name, heirs in former.items() if parties.include(name) for heir in heirs]
        yield from heirs or closest(glob, _addresses(registry), 1, cutoff=0.85)


def _naming_nothing(globs: Sequence[str], registry: Registry) -> Iterator[str]:
    for glob in globs:
        if fold(glob) != OPERATOR and not fold(glob).startswith(_TEXT) and not registry.named(glob):
            if not any(map(_Parties([glob]).include, registry.nodes.values())):
                yield glob


def _addresses(registry: Registry) -> set[str]:
    nodes = registry.nodes.values()
    return {
        each for node in nodes for each in (node.name, f"org:{node.organization}", *(f"tag:{tag}" for tag in node.tags))
    }


def stale_rules(routes: Routes, registry: Registry) -> Iterator[str]:
    """The rules that stop memos, and name a node that the registry does not have."""
    for rule in (rule for rule in routes.rules if rule.action != "deliver" and registry.nodes):
        for key, globs in (("from", rule.match.sender), ("to", rule.match.to)):
            for glob in _naming_nothing(globs, registry):
                if not (key == "from" and is_person(glob.strip("*? "))):
                    hint = did_you_mean(glob, _addresses(registry)) or "."
                    yield (
                        f"The rule `{rule.name}` in routes.yaml has `{key}: {glob}`, which names no node{hint} "
                        f"Mend it, or write `{_TEXT}{glob}` if it is meant for the header's text."
                    )


def _compiled(globs: Iterable[str]) -> re.Pattern[str] | None:
    pattern = "|".join(fnmatch.translate(_LITERAL_BRACKET.sub("[[]", fold(glob))) for glob in globs)
    return re.compile(pattern) if pattern else None


def _matches(pattern: re.Pattern[str] | None, text: str) -> bool:
    return pattern is None or pattern.match(text.casefold()) is not None


def _any(pattern: re.Pattern[str] | None, texts: list[str]) -> bool:
    return pattern is not None and any(pattern.match(fold(text)) for text in texts)

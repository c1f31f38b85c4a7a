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
from mesh_bus.text import some

Party = Node | str  # a node, or the text of a From or To that names none

Former = Mapping[str, Sequence[str]]  # each name or address that a node once had, and the nodes that may be it now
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
        # A rule that stops memos goes on doing so after a rename or a typo. One that opens the way does not.
        stops = registry is not None and rule.action != "deliver" and not rule.cross_organizations
        levels = (level for glob in match.priority if stops for level in closest(glob, PRIORITIES, 1, cutoff=0.8))
        self._priority, self._file = _compiled((*match.priority, *levels)), _compiled(match.file)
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
    """The nodes that values once named, or may have been meant for."""
    for glob in globs:
        yield from _renamed(glob, registry, former)
    for glob in _naming_nothing(globs, registry):
        pattern = _compiled([_GROUP.sub(r"\1:", fold(glob))])
        yield from (heir for address, heirs in former.items() if _any(pattern, [address]) for heir in heirs)
        yield from (node.name for node in registry.nodes.values() if fold(node.path.name) == fold(glob))
        for part in glob.split(","):  # a list without its brackets
            yield from closest(part.strip(), _addresses(registry), 1, cutoff=0.85)


def _renamed(glob: str, registry: Registry, former: Former) -> list[str]:
    """The nodes that it matched under an earlier name or alias, and no longer does."""
    parties = _Parties([glob])
    names = (name for name in former if not _GROUP.match(name) and not registry.named(name) and parties.include(name))
    heirs = (registry.named(heir) for name in names for heir in former[name])
    return [heir.name for heir in heirs if heir and not parties.include(heir)]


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


def stale_rules(routes: Routes, registry: Registry, former: Former) -> Iterator[str]:
    """The rules that stop memos, and name a node that the registry does not have."""
    for rule in (rule for rule in routes.rules if rule.action != "deliver" and registry.nodes):
        for key, globs in (("from", rule.match.sender), ("to", rule.match.to)):
            stale = list(_naming_nothing(globs, registry))
            for glob in (glob for glob in globs if glob not in stale):
                if names := [name for name in _renamed(glob, registry, former) if name not in globs]:
                    yield (
                        f"The rule `{rule.name}` in routes.yaml has `{key}: {glob}`, and still applies to "
                        f"{some(names)}, which it matched under an earlier name. Add the new name, or narrow the rule."
                    )
            for glob in stale:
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

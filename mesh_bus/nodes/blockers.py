"""Whether a STATE.md says that its node is blocked, and in which words."""

import re
from collections.abc import Iterator
from itertools import takewhile

from mesh_bus.nodes.blocker_words import is_denied, stops_work
from mesh_bus.nodes.sections import ITEM, Field, Layout, Section, lists_blockers, mixes_concerns

TICKS = frozenset("xX✅✓✔☑")
SETTLED = re.compile(
    r"\W{0,4}(?:~~|✅|✓|✔|☑|(?:resolved|cleared|fixed|done|unblocked)\b[*_\])]*\s*(?:[-:–—(\d]|$))", re.I
)
NOTHING = re.compile(
    r"[\W_]*+(?:$|(?:currently |there (?:are|is) )?(?:none\b(?! of)|(?:n/?a|nil|null|false|no|0|tbd|empty|clear)"
    r"[\W_]*+$|n/a\b|no[,.;(]|(?:no|0) [-–—(]|not (?:currently )?blocked|no longer|all (?:clear|good|resolved)"
    r"|we(?:['’]re| are) (?:all )?(?:good|clear|fine)\b|nothing in (?:the|our|my) way"
    r"|nothing(?:[\W_]*+$| (?:is |currently |at |right |yet|for now|block|outstanding|pending|open|known))"
    r"|no (?:[\w-]+ ){0,3}(?:block|issues|concerns|impediments)))|[*_]?\[[^\]]*\][*_]?$",
    re.I,
)
_STOPPED = re.compile(r"[\W_]*+(?:currently |partially |partly )?(?:blocked|stuck|stalled|waiting (?:on|for))", re.I)
_STATUS_LABELS = ("status", "current status", "project status", "overall status", "state")
_RESOLVED = re.compile(
    r"(?:[-–—(|:\[]|\bnow)\s{0,3}[*_✅ ]{0,4}(?:resolved|cleared|unblocked|received|arrived)\b", re.I
)
_BLOCKED = re.compile(r"blocked(?<![^\W_]blocked)(?<![-/`.]blocked)(?![^\W_]|[-`/])", re.I)
_DENIED = re.compile(
    r"(?:\b(?:not|never|longer|nothing|none|no|was|were|had|previously|formerly|if|when|unless|whether|be|get|gets|0)"
    r"|n['’]t)\b[*_]*(?:\s+[\w*'’]+){0,3}[\s*_]*$",
    re.I,
)
_CAUSE = re.compile(r"[*_]*\s+(?:on|by|until|pending|waiting|awaiting|because|due to|since|for now)\b", re.I)
_ENDS = re.compile(r"[*_]*(?:[ \t]*(?:[.,;:!)\](|–—]|- |$))", re.M)
_SAID_OF_WORK = re.compile(
    r"(?:(?:^|[.!:(\[|,–—-])[\W\d_]*|\b(?:is|are|am|re|still|currently|remains?|now)[\s*_]+)$", re.I
)
# What a firewall does is no news about the work.
_FILTERED = re.compile(
    r"\b(?:ips?|address(?:es)?|bots?|spam\w*|traffic|requests|crawlers?|ads|pop-?ups?|attacks?|ports?(?: \d+)?)"
    r"\s+(?:(?:is|are|now|being|still)\s+){0,3}$",
    re.I,
)
_THE_BLOCKER_IS = re.compile(
    r"(?:^|(?<=[.!] ))[-*_ ]{0,6}(?:(?:the|our|my) )?(?:(?:main|only|one|biggest|current|remaining|primary|real) ){1,2}"
    r"blocker[*_]{0,2} (?:(?:right )?now )?(?:is|remains) (?!no|now (?:gone|resolved)|gone|resolved|cleared|fixed)",
    re.I | re.M,
)
_BELOW_A_HEAD = re.compile(r".{0,300}+\n[ \t]*+\|[ :]*+-.*+\n?(.*)")
_WRAPPED = re.compile(r"(?:(?<![.!?|])(?<![.!?|] )\n[ \t]{0,8}(?![\w ]{1,24}:)[^\W\d_][^\n\0]{0,300}){0,3}")
_NEAR = 300  # characters either side of a word that can bear on it


def evidence(layout: Layout) -> str:
    """The line that says so, or nothing."""
    for field in layout.fields:
        if field.line and _says_blocked(field) and (line := _stated_in(layout, field)):
            return line
    for section in layout.current("blockers"):
        if line := next(_blockers(layout, section, mixed=mixes_concerns(section.heading)), ""):
            return line
    for field in layout.labelled(*_STATUS_LABELS):
        if not field.line and _says_blocked(field):
            return _sentence(layout.prose, field.start)
    return next(_statements(layout), "")


def _says_blocked(field: Field) -> bool:
    value = field.value[:_NEAR]
    if lists_blockers(field.written):
        line = field.line[:_NEAR]
        if NOTHING.match(value) or SETTLED.match(value) or _settled(line) or is_denied(line):
            return False
        return stops_work(value) or not mixes_concerns(field.written)
    return field.label in _STATUS_LABELS and bool(_STOPPED.match(value)) and not _RESOLVED.search(value)


def _stated_in(layout: Layout, field: Field) -> str:
    """The field's line. But `| Blocker | Owner |` heads a column, and there the first row says it, or does not."""
    below = field.label not in _STATUS_LABELS and _BELOW_A_HEAD.match(layout.prose, field.start)
    if not below:
        return field.line
    row = below[1][:_NEAR].strip().removeprefix("|").strip()
    return "" if NOTHING.match(row.partition("|")[0].strip()) or _settled(row) else row


def _settled(line: str) -> bool:
    if item := ITEM.match(line):
        if TICKS.intersection(item[2] or ""):
            return True
        line = line[item.end() :]
    return bool(SETTLED.match(line) or _RESOLVED.search(line))


def _blockers(layout: Layout, section: Section, *, mixed: bool) -> Iterator[str]:
    """The open items under a heading such as Blockers. Where it is `mixed` with concerns, those that stop the work."""
    if ": " in section.heading and NOTHING.match(section.heading.partition(": ")[2]):
        return
    rows = layout.prose[section.body : section.own_end].replace("\0", "").split("\n")
    closed = None  # the indent of a settled item, whose details follow it
    judged = 0  # the number of the first row that is not wrapped from one above
    for number, (line, below) in enumerate(zip(rows, [*rows[1:], ""], strict=True)):
        line, indent = line[:_NEAR], len(line) - len(line.lstrip())
        item = ITEM.match(line)
        said = (line[item.end() :] if item else line).strip()
        if number < judged or not any(map(str.isalnum, said)) or (closed is not None and indent > closed):
            continue
        if "|" in below and not below.strip("|-: \t"):
            continue  # a table's head
        if NOTHING.match(said.strip("| ").partition("|")[0] or said) and not item and not said.startswith("|"):
            return  # "None. The key arrived on Monday, ..."
        wrapped = list(takewhile(_goes_on, rows[number + 1 : number + 4])) if item else []
        whole, judged = " ".join([said, *(row[:_NEAR].strip() for row in wrapped)]), number + 1 + len(wrapped)
        empty = all(NOTHING.match(cell.strip()) for cell in said.split("|"))
        closed = indent if empty or _settled(line) or is_denied(whole) else None
        if closed is None and not (said.endswith(":") and not item) and (not mixed or stops_work(whole)):
            yield whole
    for child in section.children:
        name = child.heading.strip("*_: ")
        if child.past or _settled(child.heading) or NOTHING.match(child.heading) or child.kind == "blockers":
            continue  # the last is judged as a section of its own
        if name.lower() in ("active", "open", "current") or child.kind:
            yield from _blockers(layout, child, mixed=mixed)
        elif re.search("concern|risk|non-?blocking|potential", name, re.I):
            continue
        elif not mixed or stops_work(name):
            yield child.heading
        else:
            yield from _blockers(layout, child, mixed=True)


def _goes_on(row: str) -> bool:
    return row.startswith((" ", "\t")) and bool(row.strip()) and not ITEM.match(row)


def _statements(layout: Layout) -> Iterator[str]:
    """Sentences such as "Blocked on the rates" or "The launch is blocked"."""
    prose = layout.prose
    judged = {section.start for section in layout.current("blockers")}
    for start, end in layout.present:
        if start in judged:
            continue
        if "blocker" in prose[start:end].lower():
            yield from (_sentence(prose, match.start()) for match in _THE_BLOCKER_IS.finditer(prose, start, end))
        for match in _BLOCKED.finditer(prose, start, end):
            near = prose[max(match.start() - _NEAR, start) : match.start()]
            before, after = near.rpartition("\n")[2], prose[match.end() : min(match.end() + _NEAR, end)]
            rest = after.partition("\n")[0]
            if _DENIED.search(near[-60:]) or _FILTERED.search(near[-60:]) or _settled(before + match[0] + rest):
                continue
            answer = re.match(r"(?: on| by)?[*_ ]*[:|?]([^|]*)", rest)
            if answer and NOTHING.match(answer[1].strip()):
                continue
            if _CAUSE.match(after) or (
                _ENDS.match(after) and (match[0].isupper() or _SAID_OF_WORK.search(before[-60:]))
            ):
                yield _sentence(prose, match.start() - min(len(before), 120))


def _sentence(prose: str, start: int) -> str:
    """The line from here, with what was wrapped onto the next ones."""
    line = prose[start : start + 2 * _NEAR].partition("\n")[0]
    wrapped = _WRAPPED.match(prose, start + len(line))
    return line + (wrapped[0] if wrapped else "")

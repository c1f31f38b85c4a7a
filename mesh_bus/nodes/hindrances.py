"""Telling a blocker from a concern, by its words."""

import re

# Words before "blocker" that make it none: not yet one, one no longer, a piece of software, or something to do.
NO_BLOCKER = (
    r"no|non|not|zero|potential|possible|future|likely|soft|minor|past|prior|previous|former|old|was|were"
    r"|(?!blocked|unresolved|confirmed|identified|related)\w+[^e\W]ed"
    r"|ad|ads|popup|up|content|spam|script|tracker|cookie|site|website|beta"
    r"|fix|remove|clear|resolve|report|list|document|check|track|add|identify|log|how|to|about|handle|handling"
)
_LABEL = re.compile(
    rf"(?:(?!(?:{NO_BLOCKER}) )\w+ ){{0,3}}(?:blockers?|impediments?|showstoppers?|blocking (?:issue|item|problem)s?)"
    r"(?: (?:right now|now|today|remaining|(?:for|to) \w+(?: \w+)?))?|(?:currently )?blocked(?: on| by)?"
)
_JOINT = re.compile(r"[/&,+]|\b(?:and|or)\b", re.I)
_DENIED = re.compile(
    r"\bnon[- ]?block|(?:\b(?:not|no|nothing|never|longer)|n['’]t)[*_]* (?:(?:a|an|yet|really|currently|is|hard) ){0,2}"
    r"[*_]*block(?:er|ing|s?\b)|\bblocks nothing",
    re.I,
)
_CANNOT = r"(?:can ?not|can['’]t|unable to|not able to|no way to|impossible to)"
_STOPS = re.compile(
    r"(?<![-\w])(?:blocker|showstopper|stuck|stalled|halted|on hold|standstill|holds up|holding up|held up)\b"
    r"|(?<![-\w])block(?:s|ing) (?:\w+ ){0,2}(?:all|every\w*|work|phase|plan|launch|release|deploy\w*|progress|us)\b"
    r"|[(\[*]blocking\b|\b(?:is|are|am|re|still|remains?) block(?:ed|ing)\b|^\W*blocked\b|\bblocked (?:on|until)\b"
    rf"|\b{_CANNOT} (?:\w+ ){{0,2}}(?:go on|go ahead|go live|move|proceed|continue|progress|start|begin|finish"
    r"|complete|resume|ship|launch|release|deploy|merge|work)(?:e?d|ped)?\b"
    rf"|\b(?:{_CANNOT}|nothing|no (?:\w+ )?work)\b[^.;]{{0,80}}\b(?:until|till|without)\b"
    r"|\b(?:nothing|no (?:\w+ )?work) (?:\w+ )?can\b|\b(?:paused|stopped|suspended) (?:until|till|pending)\b"
    r"|\b(?:work|everything|development|progress) (?:is |has |has been )?(?:stopped|paused|suspended)\b"
    r"|\b(?:prevents|preventing|stops|stopping) (?:us|all|any|work|progress)\b|\bbefore (?:we|work|anything) can\b",
    re.I,
)
_MEANS = r"(?:keys?|access|credentials?|passwords?|log-?ins?|permissions?|approval|sign-?off|licen[cs]e)"
_LACKS = re.compile(
    rf"\b(?:waiting|waits?) (?:on|for)\b|\bawaiting\b|\blocked out\b"
    rf"|\b(?:no|needs?|missing|lacks?) (?:\w+ ){{0,3}}{_MEANS}\b"
    rf"|\b{_MEANS} (?:\w+ ){{0,3}}(?:missing|expired|revoked|denied|not (?:yet )?(?:arrived|come|received|granted))\b",
    re.I,
)
_SUPPOSED = re.compile(r"\b(?:may|might|could|would|if|unless|in case|risks?|potential(?:ly)?|becomes?)\b", re.I)
_CAN_WAIT = re.compile(
    r"\b(?:low priority|minor|fine|optional|nice to have|some ?day|later|eventually|future|workaround|meanwhile"
    r"|for now|will|before phase)\b",
    re.I,
)
_CALLED_A_CONCERN = re.compile(r"\W*(?:concern|risk|note|watch|question)[*_]*[:\]]", re.I)
_CLAUSE = re.compile(r"[.;](?:\s|$)")


def names_blockers(label: str) -> bool:
    """Whether a label, as `words` gives it, is one such as "main blocker"."""
    return bool(_LABEL.fullmatch(label))


def topics(heading: str) -> list[str]:
    """The parts of a heading such as "Blockers/Concerns"."""
    return [part for part in _JOINT.split(heading) if any(map(str.isalpha, part))]


def is_denied(text: str) -> bool:
    """Whether it says of itself that it blocks nothing."""
    rest, denials = _DENIED.subn("", text)
    return denials > 0 and not re.search(r"\bblock(?:s|ing)\b", rest, re.I)  # "blocks the launch, not blocking tests"


def stops_work(item: str) -> bool:
    """For an item that may be either: whether it says that work cannot go on, or lacks what only others can give."""
    if is_denied(item) or _CALLED_A_CONCERN.match(item):
        return False
    for clause in _CLAUSE.split(item):
        if (stop := _STOPS.search(clause)) and not _SUPPOSED.search(clause, 0, stop.start()):
            return True
    return bool(_LACKS.search(item)) and not (_SUPPOSED.search(item) or _CAN_WAIT.search(item))

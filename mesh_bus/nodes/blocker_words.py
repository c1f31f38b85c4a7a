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
    rf"(?:(?!(?:{NO_BLOCKER}) )\w+ ){{0,3}}"
    r"(?:blockers?|impediments?|obstacles?|showstoppers?|blocking (?:issue|item|problem)s?)"
    r"(?: (?:right now|now|today|remaining|(?:for|to) \w+(?: \w+)?))?|(?:currently )?blocked(?: on| by)?"
)
_JOINT = re.compile(r"[/&,+]|\b(?:and|or)\b", re.I)
_DENIED = re.compile(
    r"\bnon[- ]?block|(?:\b(?:not|no|nothing|never|longer)|n['’]t)[*_]* (?:(?:a|an|yet|really|currently|is|hard) ){0,2}"
    r"[*_]*block(?:er|ing|s?\b)|\bblocks nothing",
    re.I,
)
_CANNOT = r"(?:can ?not|can['’]t|unable to|not able to|no way to|impossible to)"
_WORK = r"(?:we|i|work|everything|development|progress|project|phase|stage|plan|launch|release|deploy\w*)"
_GO_ON = r"go (?:on|ahead|live|further)|move (?:on|forward|ahead)|proceed|continue|progress|ship|launch|release|deploy"
_STOPS = re.compile(
    "|".join(
        (
            r"(?<![-\w])(?:blocker|showstopper|stalled|halted|on hold|standstill|holds up|holding up|held up)\b",
            rf"(?<![-\w])(?:blocks|blocking|stops|stopping|prevents|preventing) (?:\w+ ){{0,2}}(?:all|us|{_WORK})\b",
            r"^\W*(?:blocked|stuck|blocking\W*:)|[(\[*]blocking[)\]*]|\bblocked (?:on|until)\b",
            rf"\b(?:is|am|still|remains?) block(?:ed|ing)\b|\b{_WORK}\W(?:\w+ ){{0,3}}(?:blocked|stuck)\b",
            rf"\b{_WORK} (?:is |has |has been )?(?:stopped|paused|suspended)\b",
            rf"\b{_CANNOT} (?:\w+ ){{0,2}}(?:{_GO_ON})(?:e?d|ped)?\b",
            rf"(?:^\W*|\b{_WORK} (?:\w+ )?){_CANNOT} (?!(?:yet )?(?:tell|say|be sure|know|rule out|reproduce))",
            rf"\b(?:{_CANNOT}|impossible|nothing|paused|stopped|suspended)\b.{{0,80}}\b(?:until|till)\b",
            rf"\b(?:nothing|no (?:\w+ )?{_WORK}) (?:\w+ )?(?:can|possible)\b",
            r"\b(?:build|ci|deploy\w*|site|server|production) (?:is |still ){0,2}(?:fails|failing|broken|down)\b",
            r"\bbefore (?:we|work|anything) (?:can|continues?|proceeds?|go on)\b",
        )
    ),
    re.I,
)
_MEANS = r"(?:keys?|access|credentials?|passwords?|log-?ins?|permissions?|approval|sign-?off|licen[cs]e)"
_LACKS = re.compile(
    r"\b(?:waiting|waits?) (?:on|for)\b|\bawaiting\b|\blocked out\b"
    r"|\bha(?:s|ve)(?: not|n['’]t) (?:yet )?(?:sent|replied|answered|approved|signed|paid)\b"
    rf"|\b(?:no|needs?|missing|lacks?) (?:(?!for )\w+ ){{0,3}}{_MEANS}(?! (?!for|to|from|yet|on|and|so|block)\w)\b"
    rf"|\b{_MEANS} (?:\w+ ){{0,3}}(?:missing|expired|revoked|denied|not (?:yet )?(?:arrived|come|received|granted))\b",
    re.I,
)
_SUPPOSED = re.compile(
    r"\b(?:may|might|could|would|was|were|if|unless|in case|risks?|potential(?:ly)?|becomes?)\b", re.I
)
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

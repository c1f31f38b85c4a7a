"""The files in which a node gathers what it learns over months. Models often take writing one for adding to it."""

import re

_FILES = ("memory.md", "history.md", "insights.md")
# Comments, headings, and the sentences with which the template begins these files.
_NO_CONTENT = re.compile(
    r"<!--(?s:.{0,2000}?)-->|^(?:[ \t]*#|What was learned here that would|Progress entries that have left).*",
    re.MULTILINE,
)
_WORD = re.compile(r"\w+")


def loses_most(path: str, old: str, new: str) -> bool:
    """Whether most of such a file's lines are gone. One that is reworded a little, or merged with another, is not."""
    if path.lower() not in _FILES:
        return False
    kept = set(_WORD.findall(new.lower()))
    lines = [words for line in _NO_CONTENT.sub("", old).lower().splitlines() if (words := set(_WORD.findall(line)))]
    lost = sum(len(words & kept) * 2 <= len(words) for words in lines)
    return lost * 2 > len(lines)

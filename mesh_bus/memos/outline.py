"""Where a memo's frontmatter, code fences and comments are."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import accumulate
from typing import TYPE_CHECKING

from mesh_bus.memos import front

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

Span = tuple[int, int]

_MARKER = re.compile("```|~~~|<!--|-->")
_OTHER_HTML = re.compile("<(?!!--)")
_COMMENT_IN_A_LINE = re.compile(r"(?<![`\\])<!--(?:(?!<!--|\n[ \t]*\n)[^\0])*?-->")
_CONTEXT = 12  # lines kept above a marker, to tell which list item it is in


@dataclass(frozen=True)
class Outline:
    prose: str  # as long as the text, with NUL for all that is hidden and \n at every line end
    comments: tuple[Span, ...]
    closer: str  # the line that would end a fence or comment left open at the end


@lru_cache(maxsize=4)  # a gate asks for the actions and the notes of the same two texts
def outline(text: str) -> Outline:
    start = len(text) - len(front.split(text)[1])
    if not start and text.startswith("\ufeff"):
        text = " " + text[1:]
    prose = "\n" * start + text[start:].replace("\r\n", " \n").replace("\r", "\n")
    if not _MARKER.search(prose):
        return Outline(prose, (), "")
    fences, comments, closer = _blocks(prose, start)
    prose = _hidden(prose, sorted(fences + comments))
    within_lines = [match.span() for match in _COMMENT_IN_A_LINE.finditer(prose)]
    return Outline(_hidden(prose, within_lines), tuple(sorted(comments + within_lines)), closer)


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # Block structure only. Quotes and link references are left out: they hide nothing, and can take quadratic time.
    parser = MarkdownIt("zero", {"html": True, "maxNesting": 40})
    return parser.enable(["code", "fence", "list", "html_block", "heading"]).disable(["inline", "text_join"])


def _blocks(prose: str, start: int) -> tuple[list[Span], list[Span], str]:
    lines = prose[start:].split("\n")
    offsets = list(accumulate((len(line) + 1 for line in lines), initial=start))
    kept = _relevant_lines(lines)
    # Other HTML is defused, or <details> would swallow a fence. The last heading shows what is still open.
    source = _OTHER_HTML.sub("x", "\n".join(lines[number] for number in kept)) + "\n\n# end\n"
    fences: list[Span] = []
    comments: list[Span] = []
    closer = ""
    for token in _parser().parse(source):
        if token.type not in ("fence", "html_block") or not token.map:
            continue
        first, after = token.map
        begin, end = offsets[kept[first]], offsets[kept[min(after, len(kept)) - 1] + 1] - 1
        if after > len(kept) + 1:
            closer = token.markup or "-->"
        if token.type == "fence":
            fences.append((begin, end))
        else:
            begin = prose.find("<!--", begin)
            close = prose.find("-->", begin, end)
            comments.append((begin, end if close < 0 else close + 3))
    return fences, comments, closer


def _relevant_lines(lines: list[str]) -> list[int]:
    """The lines that bear on where fences and comments begin and end. The parser takes 10 µs or more a line."""
    markers = [number for number, line in enumerate(lines) if _MARKER.search(line)]
    kept: list[int] = []
    begin = 0
    for end in (*markers, len(lines) - 1):
        near = max(begin, end - _CONTEXT)
        # Of a long stretch, only the least indented line can end a list item, and a fence left open in it.
        if far := [number for number in range(begin, near) if lines[number].strip()]:
            least = min(far, key=lambda number: len(lines[number]) - len(lines[number].lstrip()))
            kept += range(max(begin, least - 1), least + 1)
        kept += range(near, end + 1)
        begin = end + 1
    return kept


def _hidden(text: str, spans: Iterable[Span]) -> str:
    parts: list[str] = []
    position = 0
    for begin, end in spans:
        parts += text[position:begin], "\0" * (end - begin)
        position = end
    return "".join(parts) + text[position:]

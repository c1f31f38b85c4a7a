"""The passages of a node's writing that best answer some words, ranked by BM25."""

import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass

MOST = 6
_MOST_IN_A_FILE = 3
_SIZE = 900  # characters in a passage
_SAMPLE = 2_000_000  # characters that are indexed whatever they say, which tells rare words from common ones
_MOST_INDEXED = 30_000_000
_PROSE = (".md", ".markdown", ".mdx", ".rst", ".adoc", ".org")
_COMMON = re.compile("a|an|and|are|did|do|does|for|how|in|is|it|of|on|or|the|to|was|we|what|when|where|who|why|with")
_HEADING = re.compile(r"\n#{1,6} ")


@dataclass(frozen=True)
class Passage:
    path: str
    line: int
    text: str


def is_document(path: str) -> bool:
    name = path.lower()
    return not name.startswith("memos/") and (name.endswith(_PROSE) or (name[:5], name[-4:]) == ("docs/", ".txt"))


def ranked(documents: Iterable[tuple[str, str]], query: str) -> list[Passage]:
    """The best passages of some (path, text) pairs. The index lives for one search, so it is never stale."""
    asked = list(dict.fromkeys(re.findall(r"[^\W_]+", query[:2000].lower())))
    terms = ([word for word in asked if not _COMMON.fullmatch(word)] or asked)[:30]
    if not terms:
        return []
    with closing(sqlite3.connect(":memory:")) as index:
        index.execute("create virtual table passages using fts5(text, content='', tokenize='porter unicode61')")
        passages = list(_candidates(documents, terms))
        index.executemany("insert into passages(rowid, text) values (?, ?)", enumerate(p.text for p in passages))
        match = " OR ".join(f'"{term}"' for term in terms)
        best: list[Passage] = []
        for (number,) in index.execute("select rowid from passages(?) order by rank, rowid", (match,)):
            if sum(each.path == passages[number].path for each in best) < _MOST_IN_A_FILE:
                best.append(passages[number])
            if len(best) == MOST:
                break
        return best


def _candidates(documents: Iterable[tuple[str, str]], terms: list[str]) -> Iterator[Passage]:
    stems, size = {term[: max(3, min(len(term) - 3, 5))] for term in terms}, 0

    def wanted(text: str) -> bool:
        return size < _SAMPLE or any(map(text.lower().__contains__, stems))

    for path, text in documents:
        if size > _MOST_INDEXED:
            return
        for passage in _split(path, text) if wanted(text) else ():
            if wanted(passage.text):
                size += len(passage.text)
                yield passage


def _split(path: str, text: str) -> Iterator[Passage]:
    """A short file is one passage. A long one is cut at headings, else paragraphs, lines or words."""
    start, line = 0, 1
    while start < len(text):
        end = start + _SIZE
        if end < len(text) or start:
            if heading := _HEADING.search(text, start + 60, end):
                end = heading.start() + 1
            elif end < len(text):
                breaks = (text.rfind(mark, start + _SIZE // 3, end) + len(mark) for mark in ("\n\n", "\n", " "))
                end = next((place for place in breaks if place > start + 2), end)
        if (part := text[start:end]).strip():
            yield Passage(path, line, part.rstrip())
        start, line = end, line + part.count("\n")

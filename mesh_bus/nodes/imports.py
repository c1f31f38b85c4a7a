"""`@path` in an instruction file, which Claude Code and Gemini CLI replace with that file."""

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from mesh_bus.memos.outline import outline

_MENTION = re.compile(r"""(?<![^\s(\[*_"'“‘>|:,])@((?:\\ |[^\s`\0@]){1,400}+)""")
_DELIMITER = re.compile(r"""[)\],;|<>"*#”—]|['’]s?$""")
_PUNCTUATION = """.,;:!?)]*_"'”’"""
_LIKE_A_FILE = re.compile(r"^(?:\.\.?|~)/|\.(?:md|markdown|mdc|txt|rst|json|ya?ml|toml)$|(?:^|/)\.env\b", re.I)
_NEW_BLOCK = re.compile(r"\n(?=[ \t]{0,40}(?:\n|[-*+] |\d{1,4}[.)] |#{1,6} |\|))")
_BACKTICKS = re.compile(r"(?<![\\`])`+")
_INDENTED_CODE = re.compile(r"^((?![ \t]|[-*+] |\d{1,4}[.)] ).++\n(?: ?\n)++)((?:(?: {4}|\t).*+\n?)++)", re.M)


class Mention(NamedTuple):
    line: int
    spellings: tuple[str, ...]  # as written, then without the punctuation that may belong to the sentence

    @property
    def path(self) -> str:
        return self.spellings[-1]

    @property
    def is_meant_as_a_file(self) -> bool:
        """Not a person's handle, a decorator or an npm package."""
        return bool(_LIKE_A_FILE.search(self.path))

    def places(self, *importers: str) -> list[str]:
        """From the importing file's folder, as the vendors' tools read it; else from the node's top, as people mean."""
        folders = (*map(posixpath.dirname, importers), "")
        paths = (
            path if path.startswith("~/") else posixpath.normpath(posixpath.join(folder, path))
            for folder in folders
            for path in self.spellings
        )
        return list(dict.fromkeys(paths))


def mentions(text: str) -> Iterator[Mention]:
    """Each once. Those in code and in comments do not count."""
    if "@" not in text:
        return
    prose = _INDENTED_CODE.sub(lambda code: code[1] + re.sub(".", "\0", code[2]), outline(text).prose)
    prose = "\n".join(map(_without_code_spans, _NEW_BLOCK.split(prose)))
    seen, line, counted = set(), 1, 0
    for match in _MENTION.finditer(prose):
        written = match[1].replace("\\ ", " ")
        bare = _DELIMITER.split(written.rstrip(_PUNCTUATION))[0].rstrip(_PUNCTUATION)
        if bare and written not in seen:
            seen.add(written)
            line, counted = line + text.count("\n", counted, match.start()), match.start()
            yield Mention(line, tuple(dict.fromkeys((written, written.rstrip(_PUNCTUATION), bare))))


def _without_code_spans(block: str) -> str:
    """A run of backticks opens a span only if another of its length follows.

    markdown-it-py finds these spans too, but does not say where in the text they are.
    """
    runs = list(_BACKTICKS.finditer(block))
    last = {run[0]: run for run in runs}
    parts, position, opener = list[str](), 0, None
    for run in runs:
        if opener is None:
            opener = run if last[run[0]] is not run else None
        elif run[0] == opener[0]:
            parts += block[position : opener.start()], "\0" * (run.end() - opener.start())
            position, opener = run.end(), None
    return "".join(parts) + block[position:]

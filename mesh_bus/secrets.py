"""Secret values, and hiding them in text in the forms that programs print."""

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from urllib.parse import quote, unquote

SHORTEST = 8  # hiding "true" or "1234" everywhere would only garble the text
HIDDEN = re.compile(r"\[hidden \$[^\]\s]+\]")

_SECRET_NAME = re.compile(
    r"(?:^|[_.-])(?:(?:API)?KEY|TOKEN|PAT|PASS|PASSPHRASE|SALT|CREDENTIALS?|AUTH|[A-Z]+_PWD)(?:_?\d+)?$|SECRET|PASSW(?:OR)?D",
    re.IGNORECASE,
)
_ABOUT_A_SECRET = re.compile(r"(?:^|_)(?:PUBLIC|PUBLISHABLE)_|_(?:FILE|PATH|DIR|URL|URI|NAME|ID|STORE)$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^\s/:@]{0,200}:([^\s/]{1,300})@")


def is_secret_name(name: str) -> bool:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    return bool(_SECRET_NAME.search(name)) and not _ABOUT_A_SECRET.search(name)


def in_setting(name: str, value: str, *, named: bool = False) -> Iterator[str]:
    """The secrets in one variable or setting. `named`: it is known to be one, whatever its name and length."""
    value = value.strip()
    bare = value[1:-1].strip() if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"`" else value
    if bare and (named or (len(bare) >= SHORTEST and is_secret_name(name))):
        yield bare
    for password in _URL_PASSWORD.findall(bare):
        yield from (form for form in {password, unquote(password)} if len(form) >= SHORTEST)


class Secrets:
    def __init__(self, names: Mapping[str, str]) -> None:
        """`names` has each value's name."""
        self._names = names
        self._values = {form: value for value in names for form in _forms(value)}
        forms = sorted(self._values, key=len, reverse=True)
        # A short one is matched as a word, or it would eat the text.
        patterns = (re.escape(form) if len(form) >= SHORTEST else rf"(?<!\w){re.escape(form)}(?!\w)" for form in forms)
        self._pattern = re.compile("|".join(patterns) or "(?!)")
        self.longest = len(forms[0]) if forms else 0

    def hide(self, text: str, but: Collection[str] = ()) -> str:
        def replacement(found: re.Match[str]) -> str:
            value = self._values[found[0]]
            return found[0] if value in but else f"[hidden ${self._names[value]}]"

        return self._pattern.sub(replacement, text) if self._may_be_in(text) else text

    def found_in(self, text: str) -> list[str]:
        """The value of each that occurs, as often as it does."""
        return [self._values[form] for form in self._pattern.findall(text)] if self._may_be_in(text) else []

    def _may_be_in(self, text: str) -> bool:
        return any(form in text for form in self._values)  # many times faster than the pattern


def _forms(secret: str) -> set[str]:
    """Plain, in JSON, in a URL, or a line at a time."""
    lines = (line.strip() for line in secret.splitlines() if len(line.strip()) >= SHORTEST)
    in_json = (json.dumps(secret, ensure_ascii=escaped)[1:-1] for escaped in (True, False))
    return {secret, quote(os.fsencode(secret), safe=""), *in_json, *lines} - {""}


def of_environment(
    environ: Mapping[str, str], named: Collection[str | None] = (), *, shortest: int = SHORTEST
) -> Secrets:
    """Those of the `named` variables, and of any whose name or value shows that it has one."""
    return _of_environment(tuple(environ.items()), frozenset(named), shortest)


@lru_cache(maxsize=8)
def _of_environment(variables: tuple[tuple[str, str], ...], named: frozenset[str | None], shortest: int) -> Secrets:
    found = ((value, name) for name, text in variables for value in in_setting(name, text, named=name in named))
    return Secrets({value: name for value, name in found if len(value) >= shortest})

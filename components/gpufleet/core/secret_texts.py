"""The one redactor. It hides known secrets, and what has the form of one, in any message."""

import re
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urlsplit

from gpufleet.core.patterns import regex
from gpufleet.core.values import SECRET

_SHORTEST = 4
"""A shorter secret would be found in most messages."""

# A password may hold a slash, an @ or a question mark. An image's digest follows an @ too.
# A path that was made of an address has only one slash left after the scheme.
_LOGIN = regex(
    r"(?<=\w)(://?)(?:[^/\s:]{0,999}:[^\s?]{0,999}|[^/\s]{0,9999}|[^/\s:]{0,999}:\S{0,999}?)"
    r"@(?!sha256:)"
)
_QUERY = regex(r"""(\w:/[^\s?]{1,2000})\?[^\s"]+""")
_BARE_LOGIN = regex(r"(?<![\w.%-])[\w.%-]+:[^\s@]{1,999}@(?!sha256:)")
_NAME = r"token|passw(?:or)?d|secret|credentials?|_key|api-?key"
_VALUE = r"""(?:"[^"]*"|'[^']*'|\S+)"""
_ASSIGNED = regex(rf"(?i)((?:{_NAME})=(?!true\b|false\b)){_VALUE}")
_STATED = regex(
    rf"""(?i)((?:{_NAME}|-key)[\\"']{{0,2}}[=:] ?|\b(?:bearer|basic) (?=[\w+/=.-]{{16}})){_VALUE}"""
)
_ISSUED_TOKEN = regex(
    r"\b(?:nvapi-|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|eyJ|A[KS]IA(?=[A-Z0-9]{16}))[\w.-]{4,}"
)


def without_login(text: str) -> str:
    """`text` without the login and the query of any address in it."""
    return _QUERY.sub(r"\1", _LOGIN.sub(r"\1", text))


def redacted(text: str) -> str:
    """`text` without logins in addresses, well-known kinds of token, and `PASSWORD=` values."""
    return _ISSUED_TOKEN.sub(SECRET, _ASSIGNED.sub(rf"\1{SECRET}", without_login(text)))


def quotable(text: str) -> str:
    """Like `redacted`, for someone else's words. It also hides `password: x` and `me:x@host`.

    Our own messages cannot take that, since they have a colon after a key or a file's name.
    """
    return _STATED.sub(rf"\1{SECRET}", _BARE_LOGIN.sub("", redacted(text)))


def short_address(address: str) -> str:
    """A file's address with only its host and its name, since a token can be part of a path."""
    return re.sub(r"(://[^/]*/).+/", r"\1.../", quotable(address), count=1)


class Secrets:
    """Texts that are known to be secret."""

    def __init__(self, values: Iterable[object] = ()) -> None:
        self._texts: set[str] = set()
        for value in values:
            self.remember(value)

    def remember(self, value: object) -> None:
        if not isinstance(value, str):
            return
        # A message may quote the text with escapes, or only the password of an address.
        forms = {value, value.strip(), repr(value)[1:-1]}
        with suppress(ValueError):
            forms.add(urlsplit(value).password or "")
        self._texts |= {form for form in forms if len(form.strip()) >= _SHORTEST}

    def hidden_in(self, message: str) -> str:
        """`message` without these secrets, and `redacted` too."""
        for text in sorted((it for it in self._texts if it in message), key=len, reverse=True):
            message = message.replace(text, SECRET)
        return redacted(message)

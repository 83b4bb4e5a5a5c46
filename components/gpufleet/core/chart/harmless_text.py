"""The forms of text that cannot well hold a credential, from the strictest to the loosest."""

import re

from gpufleet.core.patterns import regex
from gpufleet.core.secret_texts import quotable

_TRIVIAL = regex(r"(?i)\w{0,2}|true|false|yes|off|null|-?\d{1,3}")
_SECRET_NAME = regex(
    r"(?i)passw|passphrase|pwd|token|secret|cred|bearer|login|(api|access|private|activation).?key"
    r"|(?<![a-z])(key|pass|pw|pin|auth\w*)(?![a-z])"
)
_WORD = regex(
    r"""
    [A-Z]?[a-z]{1,19}(?:[A-Z][a-z]{2,19})*     # gauge, timeSlicing
    | [a-z]{0,2}[A-Z]{1,19}[a-z]{0,8}          # GPU, NVLink, mJ
    | [A-Za-z]{0,4}\d{1,6}[A-Za-z]{0,3}        # A100, 10gb, 9400
    | [A-Z][a-z][A-Z]                          # MiB
    | 0x[0-9A-Fa-f]{4,8}                       # A PCI ID
    """,
    re.VERBOSE,
)
_NAME = regex(r"[\w./:,+*%!-]{1,400}", re.ASCII)
_RANDOM = regex(r"(?=.*\d)(?:(?=.*[A-Za-z]).{24,}|(?=.*[a-z])(?=.*[A-Z]).{12,})")
_DIGEST = regex(r"@?sha256:[0-9a-f]{64}$|\b[0-9a-f]{40}$")


def _parts(text: str) -> list[str]:
    return re.findall(r"[A-Za-z0-9]+", text)


def is_trivial(text: str) -> bool:
    """Whether it is a switch, a number below 1000, or too short to be a secret."""
    return bool(_TRIVIAL.fullmatch(text))


def names_a_secret(text: str) -> bool:
    return bool(_SECRET_NAME.search(text))


def has_random_word(text: str) -> bool:
    return any(map(_RANDOM.match, _parts(text)))


def is_words(text: str) -> bool:
    """Whether it holds only ordinary words and short numbers, and none such as "password"."""
    is_plain = re.fullmatch(r"[ -?A-~\t\r\n°µ]*", text) and "://" not in text  # No @ either.
    return bool(is_plain) and not names_a_secret(text) and all(map(_WORD.fullmatch, _parts(text)))


def is_name(text: str) -> bool:
    """Whether it could be the name of an object, a label, a host, an image or a file."""
    is_plain = _NAME.fullmatch(text) and "://" not in text and quotable(text) == text
    return bool(is_plain) and not has_random_word(text)


def is_key(text: str) -> bool:
    """Whether it could be a key in a mapping. A slip such as `{name:value}` makes it hold more."""
    is_phrase = bool(re.fullmatch(r"[\w -]+", text)) and is_words(text)
    return ":" not in text and (is_name(text) or is_phrase)


def is_path(text: str) -> bool:
    return text.startswith("/") and is_name(text)


def is_image(text: str) -> bool:
    """Whether it could be an image or a part of one, which may end in a digest or a commit."""
    _, has_scheme, address = text.partition("://")
    if has_scheme:
        return is_words(address)  # People write one by mistake, but a path can hold a token.
    return not (rest := _DIGEST.sub("", text)) or is_name(rest)


def is_proxy(text: str) -> bool:
    """Whether it is the address of a host, with neither a login nor a path."""
    host = re.fullmatch(r"(?:(?:https?|socks5h?)://)?([\w-]+(?:\.[\w-]+)*)(:\d{1,5})?/?", text)
    return bool(host and is_name(host[1]) and re.search("[.:]", text))

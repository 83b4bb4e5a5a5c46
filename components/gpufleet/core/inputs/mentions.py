"""Finds what a text mentions, without parsing it. This serves for the files that cannot be read."""

import os
from collections.abc import Iterator

from gpufleet.core.inputs.files import folders_above, identity
from gpufleet.core.patterns import regex

_COMMENT = regex(
    r"(?m)(?:^|(?<=[ \t]))(?:#|// ).*|^[ \t]*(?://|/?\* |/\*\*).*"
    r"|^[ \t]*@?(?:echo|printf?|console\.log)\b[^|\n]*$"
)
_DOCSTRING = regex(r'(?ms)^[ \t]*""".{0,5000}?"""')
_VARIABLE = regex(r"\{\{.{0,200}?\}\}|\$?\{[^{}\s:]{1,200}\}|\$\([^()\n]{0,200}\)|\$\w+")
_WORD = regex(r"[\w./*-]+")
_NOT_DEPLOYED = regex(
    r"(?i)(?:^|/)(?:\.(?:github|gitea|forgejo|gitlab|circleci|buildkite|woodpecker|tekton|drone"
    r"|travis|renovate|pre-commit|ci\b)|(?:docs?|notes?|changelog|readme|todo|renovate|ci|ct)\.\w+$"
    r"|(?:docs?|notes?|examples|ci)/|(?:azure|bitbucket)-pipelines|(?:chainsaw|kuttl)-test"
    r"|test_[^/]*\.py$|[^/]*(?:_test\.go|\.(?:test|spec)\.[jt]s)$)"
)


def is_note(file: str, top: str) -> bool:
    """Whether the file belongs to CI, docs, examples or a test, going by its path below `top`."""
    return bool(_NOT_DEPLOYED.search(os.path.relpath(file, top)))


def without_comments(text: str) -> str:
    """Blanks the comments, and what a script only prints. Every line keeps its number."""
    return _COMMENT.sub("", _DOCSTRING.sub(lambda it: "\n" * it[0].count("\n"), text))


def without_variables(text: str) -> str:
    return _VARIABLE.sub("*", text)


def words_in(text: str) -> list[str]:
    """Lists the words that could be paths. A `*` takes the place of each variable."""
    words = _WORD.findall(without_variables(text))
    return [word for word in dict.fromkeys(words) if len(word) < 500]


def path_meant(word: str, file: str) -> str | None:
    """Finds the path that a word in a file means, from the file's folder or else one above it."""
    start, _, rest = word.partition("*/")  # As in $DIR/values.yaml.
    word = rest if rest and not start else word
    found = (os.path.normpath(f"{folder}/{word}") for folder in folders_above(file))
    return next(filter(os.path.lexists, found), None)


def paths_in(text: str, file: str) -> Iterator[str]:
    """Yields the absolute path of each file or folder that the text names, but its own folder."""
    own = {identity(file), *folders_above(file)}
    for word in words_in(text)[:5000]:
        if (path := path_meant(word, file)) and (path not in own or word.startswith("..")):
            yield path

"""Wraps messages so that no word is broken, and so that a command in one can still be copied."""

import textwrap
from collections.abc import Iterator

from gpufleet.core.patterns import regex

_PROGRAM = (
    r"(?:kubectl|oc|helm|argocd|talosctl|pulumi|aws|az|gcloud|ibmcloud|curl|printf"
    r"|gpufleet(?= (?:check|doctor|explain|import|init|plan) ))"
)
_WITHIN_SENTENCE = r"(?:'[^']*+'|(?![.,] )[^'])"
_CONTEXT = r"(?:'[\w-]+context=[^']*'|context=\S+?)"
# A command is in backticks, or follows a colon and ends the message, or ends by naming its cluster.
_COMMAND = regex(
    rf"(`{_PROGRAM} [^`]+`"
    rf"|(?<=: ){_PROGRAM} {_WITHIN_SENTENCE}+$"
    rf"|\b{_PROGRAM} {_WITHIN_SENTENCE}*?{_CONTEXT}(?=[.,]?(?: |$)))"
)
_SHELL_WORD = regex(r"""(?:'[^']*'|"[^"]*"|\S)+""")
_KEPT_SPACE = "\0"


def wrapped(text: str, width: int, indent: str = "") -> Iterator[str]:
    """Yields the lines of a paragraph. A word that is longer than a line gets one of its own.

    :param indent: Starts every line after the first.
    """
    prose, start = "", ""
    for number, part in enumerate(_COMMAND.split(text)):
        if number % 2 == 0:
            # An option stays with the word before it, in case it is part of some other command.
            kept = part.replace(" --", f"{_KEPT_SPACE}--")
            prose += kept if prose or not number else kept.lstrip("., ")
        elif len(f"{indent}{part}.") <= width:
            prose += part.replace(" ", _KEPT_SPACE)
        else:
            # Half of a command might run, and against whichever cluster is current.
            yield from _filled(prose, width, start, indent)
            words = (it.replace(" ", _KEPT_SPACE) for it in _SHELL_WORD.findall(part.strip("`")))
            *continued, last = _filled(" ".join(words), width - 2, f"{indent}  ", f"{indent}    ")
            yield from (*(f"{line} \\" for line in continued), last)
            prose, start = "", indent
    yield from _filled(prose, width, start, indent)


def _filled(text: str, width: int, start: str, indent: str) -> list[str]:
    lines = textwrap.wrap(
        text,
        width,
        initial_indent=start,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace(_KEPT_SPACE, " ") for line in lines]

"""Hides known secrets in a message that quotes them."""

from gpufleet.core.values import SECRET

_SHORTEST = 4
"""A shorter secret would be found in most messages."""


class Secrets:
    def __init__(self) -> None:
        self._texts: set[str] = set()

    def remember(self, value: object) -> None:
        if isinstance(value, str) and len(value) >= _SHORTEST:
            self._texts.add(value)

    def hidden_in(self, message: str) -> str:
        for text in sorted(self._texts, key=len, reverse=True):
            message = message.replace(text, SECRET)
        return message

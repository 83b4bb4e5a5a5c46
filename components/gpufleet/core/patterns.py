"""Regular expressions that are compiled at their first use. A run uses few of them."""

import re
from typing import Any, cast


class _Lazy:
    def __init__(self, pattern: str, flags: int) -> None:
        self.pattern, self._flags = pattern, flags

    def __getattr__(self, name: str) -> Any:
        # It is kept on the object, so the next use costs no more than a compiled pattern's.
        found = vars(self)[name] = getattr(re.compile(self.pattern, self._flags), name)
        return found


def regex(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """Like `re.compile`, for a module's constant. The functions of `re` do not take the result."""
    return cast(re.Pattern[str], _Lazy(pattern, flags))

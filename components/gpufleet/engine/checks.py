"""All that is needed to write a check. docs/contributing/updates.md has the order of events."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple, Union

import pulumi

from gpufleet.core.findings import Finding
from gpufleet.core.plan.impact import Impact
from gpufleet.engine.inputs import resolved
from gpufleet.engine.run import Case

__all__ = ["Case", "Check", "Edit", "Results", "Stage", "each", "note", "resolved"]


class Stage(Enum):
    BEFORE = auto()
    """Nothing in the component changes until these checks have passed."""
    DURING = auto()
    """These need some children's outputs. They hold back only the children that wait for them."""
    END = auto()
    """These need the whole program. They stop a preview, and every deletion in an update."""


class Edit(NamedTuple):
    """A change to the child `<name>-<suffix>`, which is made as Pulumi registers that child."""

    suffix: str
    change: Callable[[pulumi.ResourceTransformArgs], Awaitable[None] | None]

    @classmethod
    def inputs(cls, suffix: str, change: Callable[[Any], Mapping[str, Any]]) -> "Edit":
        """Returns an edit that gives the child the inputs that `change` makes of its own."""
        return cls(suffix, lambda args: setattr(args, "props", change(args.props)))

    @classmethod
    def options(cls, suffix: str, **options: Any) -> "Edit":
        """Returns an edit that adds these options. A list is added to the one that is there."""
        more = pulumi.ResourceOptions(**options)
        return cls(suffix, lambda args: setattr(args, "opts", args.opts.merge(more)))


Record = dict[str, Any]
"""Keys to save in the component's record, for the next update."""
Action = Callable[[], object]
"""Anything else that the run must do for a check, such as declaring a further child."""
Result = Finding | Impact | Edit | Record | Action
Results = AsyncIterator[Union[Result, Iterator[Result], list[Any], "Results"]]
"""A check yields its results one by one, or several at once in a list or an iterator."""
Check = Callable[[Case], Results]


async def each(results: Results) -> AsyncIterator[Result]:
    async for item in results:
        if isinstance(item, AsyncIterator):
            async for result in each(item):
                yield result
        else:
            for result in item if isinstance(item, Iterator | list) else [item]:
                yield result


def note(case: Case, text: str) -> Action:
    return partial(case.run.note, text, case.resource)

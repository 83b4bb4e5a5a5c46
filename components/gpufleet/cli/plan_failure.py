"""Says where in the user's own code a program failed, and what to do about it."""

import linecache
import re
import shlex
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from types import FrameType
from typing import Any
from unittest.mock import patch
from urllib.parse import unquote, urlsplit

import pulumi

from gpufleet.cli import plan_environment
from gpufleet.core.inputs.project import Project
from gpufleet.core.secret_texts import Secrets, quotable
from gpufleet.core.values import SECRET
from gpufleet.engine.errors import MissingExtra

_Place = tuple[str, int]
"""A file and a line."""

_MOST_CALLERS = 3
_LIBRARIES = (Path(__file__).parents[1], Path(sysconfig.get_path("stdlib")))
_SECRET_WORD = re.compile(r"(?i)secret|token|passw|credential|login|licen[sc]e|(?:\b|_|api)key")
_STRING = re.compile(r"""("{3}|'{3}|["'])((?:\\.|(?!\1).)*)(\1|$)""")


@contextmanager
def noting_applies() -> Iterator[None]:
    """Notes the user's line for each `apply`. No traceback has it for `apply(json.loads)`."""
    apply = pulumi.Output.apply

    def noted(
        output: pulumi.Output[Any], func: Callable[[Any], Any], *args: Any, **more: Any
    ) -> Any:
        caller = sys._getframe(1)
        if _is_pulumis(caller) and caller.f_back:  # As for `output.name` and `output[0]`.
            caller = caller.f_back
        if _is_own(file := caller.f_code.co_filename):
            func = partial(_applied, (file, caller.f_lineno), func)
        return apply(output, func, *args, **more)

    with patch.object(pulumi.Output, "apply", noted):
        yield


def _applied(place: _Place, func: Callable[[Any], Any], value: Any) -> Any:
    return func(value)


def explained(error: BaseException, project: Project, stack: str) -> list[str]:
    """Returns the lines of the message."""
    chain = [*_unwrapped(error)]
    frames = [it for cause in chain for it, _ in traceback.walk_tb(cause.__traceback__)]
    error = chain[-1]
    places = _own_places(error, frames)
    secrets = Secrets(it[2] for place in places for it in _secret_strings(place))
    reason = _reason(error, is_secret=any(map(_applies_to_a_secret, frames)))
    where = " at {}:{}".format(*places[0]) if places else ""
    said = secrets.hidden_in(f"The program failed{where}: {reason}").split("\n")
    for index, place in enumerate(places[: 1 + _MOST_CALLERS]):
        said += ["Called from {}:{}:".format(*place)] if index else []
        said += [f"    {code}"] if (code := _code_at(place)) else []
    notes = getattr(chain[0], "__notes__", ())
    return [*said, *(_advice(error, project, stack) or notes)]


def _unwrapped(error: BaseException) -> Iterator[BaseException]:
    """Pulumi wraps an error once for each resource or output that waited for the value."""
    yield error
    if str(error).startswith("While processing") and error.__context__:
        yield from _unwrapped(error.__context__)


def _own_places(error: BaseException, frames: Sequence[FrameType]) -> list[_Place]:
    """Returns the user's lines that led to the error, the innermost first."""
    steps = reversed(traceback.extract_tb(error.__traceback__))
    places = [(it.filename, it.lineno or 0) for it in steps]
    if isinstance(error, SyntaxError) and error.filename:
        places.insert(0, (error.filename, error.lineno or 0))
    own = [it for it in places if _is_own(it[0])] or [*_where_declared(frames)]
    callers = {it.filename for it in traceback.extract_stack()}  # Such as the command's script.
    return [it for it in dict.fromkeys(own) if it[0] not in callers]


def _where_declared(frames: Sequence[FrameType]) -> Iterator[_Place]:
    """Finds the `apply` or the resource that Pulumi was working on, after its line had run."""
    for frame in reversed(frames):
        if frame.f_code is _applied.__code__:
            yield frame.f_locals["place"]
            return
        if _is_pulumis(frame) and (trace := frame.f_locals.get("stack_trace")):
            places = ((unquote(urlsplit(it.pc.uri).path), it.pc.line) for it in trace.frames)
            yield from (it for it in places if _is_own(it[0]))
            return


@cache
def _is_own(file: str) -> bool:
    path = Path(file)
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    is_library = is_installed or any(it in path.parents for it in _LIBRARIES)
    return path.is_file() and not is_library


def _is_pulumis(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("pulumi.")


def _applies_to_a_secret(frame: FrameType) -> bool:
    return (
        _is_pulumis(frame) and "func" in frame.f_locals and frame.f_locals.get("is_secret") is True
    )


def _reason(error: BaseException, is_secret: bool) -> str:
    kind = type(error).__name__
    if is_secret:
        return f"{kind} in an `apply` of a secret. Its message is left out, as it may quote that."
    if isinstance(error, pulumi.ConfigMissingError):
        return f"The config has no value for {error.key!r}."
    if isinstance(error, pulumi.ConfigTypeError) and error.value == SECRET:
        return f"{error.key!r} is encrypted, and a plan cannot read it. Use `require_secret`."
    if isinstance(error, pulumi.RunError):
        return str(error)
    if isinstance(error, SystemExit):
        return f"It called sys.exit({error.code!r})."
    text = error.msg if isinstance(error, SyntaxError) else str(error)
    return f"{kind}: {quotable(text)}" if text else kind


def _advice(error: BaseException, project: Project, stack: str) -> list[str]:
    if isinstance(error, pulumi.ConfigMissingError):
        flags = ["--stack", stack, *(["--secret"] if error.secret else [])]
        command = shlex.join(["pulumi", "config", "set", *flags, error.key])
        # With no value, Pulumi asks for it, and so keeps a secret out of the shell's history.
        return ["Set it with:", f"  {command}{'' if error.secret else ' VALUE'}"]
    if isinstance(error, ModuleNotFoundError | MissingExtra):
        return plan_environment.how_to_install(project)
    return []


def _secret_strings(place: _Place) -> Iterator[re.Match[str]]:
    """Yields the strings in a line of code that come after a word such as `password`."""
    file, number = place
    above, code = (linecache.getline(file, it).rstrip() for it in (number - 1, number))
    lead = above if above.endswith((":", "=", "(", "[", "{", '"', "'")) else ""
    for string in _STRING.finditer(code):
        before = lead + code[: string.start()]
        is_a_name = re.search(r"\.(?:get|require)\w*\($|environ\[$", before)
        if _SECRET_WORD.search(before) and not is_a_name:
            yield string


def _code_at(place: _Place) -> str:
    code = linecache.getline(*place)
    for string in reversed([*_secret_strings(place)]):
        code = code[: string.start(2)] + SECRET + code[string.end(2) :]
    return code.strip()

"""Says where in the user's own code a program failed, and what to do about it."""

import linecache
import re
import shlex
import sysconfig
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import FrameType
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


def explained(error: BaseException, project: Project, stack: str) -> list[str]:
    """Returns the lines of the message."""
    chain = [*_unwrapped(error)]
    frames = [it for cause in chain for it, _ in traceback.walk_tb(cause.__traceback__)]
    error = chain[-1]
    places = _own_places(error, frames)
    lines = [(file, number, linecache.getline(file, number).strip()) for file, number in places]
    secrets = Secrets(text for *_, code in lines for text in _secret_strings(code))
    reason = _reason(error, is_secret=any(map(_applies_to_a_secret, frames)))
    where = " at {}:{}".format(*places[0]) if places else ""
    said = secrets.hidden_in(f"The program failed{where}: {reason}").split("\n")
    for index, (file, number, code) in enumerate(lines[: 1 + _MOST_CALLERS]):
        said += [f"Called from {file}:{number}:"] if index else []
        said += [f"    {_without_secrets(code)}"] if code else []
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
    """Pulumi reads a resource's inputs after its constructor has returned, but notes the caller."""
    for frame in reversed(frames):
        if _is_pulumis(frame) and (trace := frame.f_locals.get("stack_trace")):
            places = ((unquote(urlsplit(it.pc.uri).path), it.pc.line) for it in trace.frames)
            yield from (it for it in places if _is_own(it[0]))
            return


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


def _secret_strings(code: str) -> list[str]:
    return [it[2] for it in _STRING.finditer(code) if _may_be_secret(it)]


def _may_be_secret(string: re.Match[str]) -> bool:
    """Whether a string in a line of code comes after a word such as `password`."""
    before = string.string[: string.start()]
    is_config_key = re.search(r"\.(?:get|require)\w*\($|environ\[$", before)
    return bool(_SECRET_WORD.search(before)) and not is_config_key


def _without_secrets(code: str) -> str:
    return _STRING.sub(lambda it: f"{it[1]}{SECRET}{it[3]}" if _may_be_secret(it) else it[0], code)

"""`gpufleet import --set-secrets`: copies the values that `import` left out into a stack."""

import json
import subprocess
from collections.abc import Mapping
from typing import Any

from gpufleet.cli import display
from gpufleet.cli.outcome import CannotRun, Outcome
from gpufleet.core.adoption.paths import spelt
from gpufleet.core.adoption.secrets import SECRETS_KEY, unset_secrets
from gpufleet.core.adoption.stack import AdoptingStack
from gpufleet.core.config_text import as_config_text
from gpufleet.core.values import lookup

_IMPORT_AGAIN = "Select the right stack, or run gpufleet import again."


def set_secrets(stack: AdoptingStack, context: str | None, name: str) -> Outcome:
    """Sets the secrets in the Pulumi stack `name`, or in the selected one if that is empty."""
    options = [f"--stack={name}"] if name else []
    config = _settings(_pulumi_config(stack, ["--json", "--show-secrets", *options]))
    _require_same_release(config, stack, context)
    if SECRETS_KEY in config:
        by_name = {key: stack.secrets[place] for place, key in stack.secret_names.items()}
        unset = dict(unset_secrets(config[SECRETS_KEY], by_name, (SECRETS_KEY,)))
    else:
        given = lookup(config, "operator.values")
        unset = dict(unset_secrets(given, stack.values, ("operator", "values")))
    if unknown := [spelt(place) for place, value in unset.items() if value is None]:
        raise CannotRun(f"The running release has no value for {unknown[0]}. {_IMPORT_AGAIN}")
    for place, value in unset.items():
        # Other users can see a process's arguments, but not its input. Pulumi drops the newline.
        text = f"{as_config_text(value)}\n"
        _pulumi_config(stack, ["set", "--secret", "--path", spelt(place), *options], text)
    summary = f"Set {display.counted(len(unset), 'secret')}. No value is left out any more."
    return Outcome([], {"set": [*map(spelt, unset)]}, lambda: display.line(summary))


def _pulumi_config(stack: AdoptingStack, arguments: list[str], text: str = "") -> bytes:
    try:
        command = ["pulumi", "config", *arguments, "--non-interactive"]
        done = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    except OSError as error:
        raise CannotRun(f"pulumi cannot be run: {error.strerror}.") from None
    if done.returncode:
        said = stack.redactor.hidden_in(done.stderr.decode(errors="replace"))
        raise CannotRun("pulumi config failed:", *said.splitlines())
    return done.stdout


def _settings(printed: bytes) -> dict[str, Any]:
    """Reads what `pulumi config --json` printed, and drops the project's name from the keys."""
    entries = json.loads(printed)
    ours = (key for key in entries if key.partition(":")[2] in ("operator", SECRETS_KEY))
    project = next(ours, "").partition(":")[0]
    own = {key.removeprefix(f"{project}:"): entry for key, entry in entries.items()}
    return {key: entry.get("objectValue", entry.get("value")) for key, entry in own.items()}


def _require_same_release(
    config: Mapping[str, Any], stack: AdoptingStack, context: str | None
) -> None:
    """Refuses a stack that is for another cluster or release, so that it gets no credentials."""
    if stack.secrets and not config.keys() & {"operator", SECRETS_KEY}:
        raise CannotRun(f"The stack's config has no place for the secrets. {_IMPORT_AGAIN}")
    wanted = {f"operator.{key}": stack.operator.get(key) for key in ("release_name", "namespace")}
    for key, value in {"context": context, **wanted}.items():
        if lookup(config, key, value) != value:
            raise CannotRun(f"The stack's {key} is not {value}. {_IMPORT_AGAIN}")

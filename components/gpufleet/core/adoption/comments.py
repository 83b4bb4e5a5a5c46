"""What the reader of an adopting stack file or program should know about its settings."""

import json
import textwrap
from collections.abc import Iterable

from gpufleet.core.adoption.paths import Path, path_of
from gpufleet.core.adoption.stack import AdoptingStack
from gpufleet.core.text import one_line

_ABOUT_SETTINGS = {
    "adopt": "Takes the Helm release over in place. After one more `pulumi up`, destroying the "
    "stack uninstalls it.",
    "existing_namespace": "The namespace stays yours.",
    "existing_nfd": "The release installs no Node Feature Discovery.",
    "existing_drivers": "The NVIDIADrivers or the installer that run now stay in charge.",
    "existing_policy": "The operator stays with OLM or Helm. gpufleet only checks it.",
    "values": "Only what differs from the chart's defaults and from what gpufleet would derive.",
    "values.driver.version": "The driver that runs. Pinned, so that a newer chart keeps it.",
    "values.driver.nvidiaDriverCRD.enabled": "One driver serves every pool. Removing this later "
    "gives each pool its own, which evicts the GPU pods.",
}


def about_operator(stack: AdoptingStack) -> dict[Path, list[str]]:
    """Returns the paragraphs that go above some of the release's settings, by their paths."""
    comments = {}
    for key, value, reason in stack.overridden:
        derived = "another list" if isinstance(value, list) else json.dumps(value)
        comments["values", *path_of(key)] = [f"gpufleet would derive {derived}. {reason}"]
    comments |= {path_of(key): [text] for key, text in _ABOUT_SETTINGS.items()}
    comments["waive",] = [
        "The running setup breaks these rules. Fix each in a later update, and remove its waiver.",
        *(f"{name}: {finding.message}" for name, finding in stack.waivers.items()),
    ]
    return comments


def wrapped(paragraphs: Iterable[str], width: int) -> list[str]:
    """Returns a comment's lines. Text from the cluster cannot end one of them."""
    wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
    return [one_line(line) for text in paragraphs for line in wrapper.wrap(text) or [""]]

"""Writes an adopting stack as a commented config file for the `existing` program."""

import json
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from gpufleet.core import yaml_text
from gpufleet.core.adoption.paths import Path, path_of
from gpufleet.core.adoption.secrets import SECRETS_COMMAND
from gpufleet.core.adoption.stack import AdoptingStack
from gpufleet.core.kube.commands import ClusterAddress
from gpufleet.core.text import one_line

_WIDTH = 100
_POOLS, _OPERATOR = ("config", "gpufleet:pools"), ("config", "gpufleet:operator")
_HEADER = (
    "The GPU Operator as it runs now, from `gpufleet import`. Save this as "
    "stacks/Pulumi.<stack>.yaml, and run `pulumi up`. See docs/adoption.md."
)
_ABOUT_SECRETS = (
    "Values that may be secrets are left out. Once the stack exists and is selected, this copies "
    "them all from the cluster into it, encrypted:"
)
_ABOUT_SETTINGS = {
    "adopt": "Takes the release over in place. After one more `pulumi up`, destroying the stack "
    "uninstalls it.",
    "existing_namespace": "The namespace stays yours.",
    "existing_nfd": "The release installs no Node Feature Discovery.",
    "existing_drivers": "The NVIDIADrivers or the installer that run now stay in charge.",
    "existing_policy": "The operator stays with OLM or Helm. gpufleet only checks it.",
    "values": "Only what differs from the chart's defaults and from what gpufleet would derive.",
    "values.driver.version": "The driver that runs. Pinned, so that a newer chart keeps it.",
    "values.driver.nvidiaDriverCRD.enabled": "One driver serves every pool. Removing this later "
    "gives each pool its own, which evicts the GPU pods.",
}


def config_of(stack: AdoptingStack, cluster: Mapping[str, str]) -> dict[str, Any]:
    """Returns the stack file's config. `cluster` holds its `context` and its `kubeconfig`."""
    platform = stack.pools[0].settings["platform"]
    pools = {
        pool.name: {k: v for k, v in pool.settings.items() if (k, v) != ("platform", platform)}
        for pool in stack.pools
    }
    operator = stack.operator | ({"waive": [*stack.waivers]} if stack.waivers else {})
    settings = {"program": "existing", **cluster, "platform": platform, "pools": pools}
    return {f"gpufleet:{key}": value for key, value in {**settings, "operator": operator}.items()}


def stack_file(stack: AdoptingStack, cluster: Mapping[str, str]) -> str:
    comments: dict[Path, list[str]] = {("config",): _wrapped(_HEADER)}
    if stack.secrets:
        command = ClusterAddress(**cluster).put_in(SECRETS_COMMAND)
        comments["config",] += ["", *_wrapped(_ABOUT_SECRETS), f"  {command}"]
    for pool in stack.pools:
        comments[*_POOLS, pool.name] = _wrapped(" ".join(pool.remarks))
    for key, value, reason in stack.overridden:
        derived = "another list" if isinstance(value, list) else json.dumps(value)
        text = f"gpufleet would derive {derived}. {reason}"
        comments[*_OPERATOR, "values", *path_of(key)] = _wrapped(text)
    for key, text in _ABOUT_SETTINGS.items():
        comments[*_OPERATOR, *path_of(key)] = _wrapped(text)
    comments[*_OPERATOR, "waive"] = [
        "The running setup breaks these rules. Fix each in a later update, and remove its waiver.",
        *(line for name, it in stack.waivers.items() for line in _wrapped(f"{name}: {it.message}")),
    ]
    return "".join(f"{line}\n" for line in _lines({"config": config_of(stack, cluster)}, comments))


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH - 12, break_long_words=False, break_on_hyphens=False)


def _lines(
    mapping: Mapping[str, Any], comments: Mapping[Path, list[str]], above: Path = ()
) -> Iterator[str]:
    indent, depth = "  " * len(above), len(above) + 1
    sections = {path[:depth] for path in comments if len(path) > depth}
    for key, value in mapping.items():
        path = (*above, key)
        for comment in comments.get(path, ()):
            # Text from the cluster must not end the comment.
            yield f"{indent}# {one_line(comment)}".rstrip()
        if path in sections and isinstance(value, Mapping) and value:
            yield indent + yaml_text.dump({key: None}).removesuffix(" null\n")
            yield from _lines(value, comments, path)
        else:
            # After a text that ends in blank lines, PyYAML would end the whole document.
            *lines, _ = yaml_text.dump({key: value}).replace("\n...\n", "\n").split("\n")
            yield from (line and indent + line for line in lines)

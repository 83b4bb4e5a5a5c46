"""Writes an adopting stack as a commented config file for the `existing` program."""

from collections.abc import Iterator, Mapping
from typing import Any

from gpufleet.core import yaml_text
from gpufleet.core.adoption.comments import about_operator, wrapped
from gpufleet.core.adoption.paths import Path
from gpufleet.core.adoption.secrets import SECRETS_COMMAND
from gpufleet.core.adoption.stack import AdoptingStack
from gpufleet.core.kube.commands import ClusterAddress
from gpufleet.core.text import one_line

_WIDTH = 88
_POOLS, _OPERATOR = ("config", "gpufleet:pools"), ("config", "gpufleet:operator")
_HEADER = (
    "The GPU Operator as it runs now, from `gpufleet import`. This is a stack file for gpufleet's "
    "own `existing` program. For a project of your own, run `gpufleet import --project` instead."
)
_ABOUT_SECRETS = (
    "Values that may be secrets are left out. Once the stack exists and is selected, this copies "
    "them all from the cluster into it, encrypted:"
)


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
    comments: dict[Path, list[str]] = {("config",): [_HEADER]}
    if stack.secrets:
        comments["config",] += ["", _ABOUT_SECRETS]
    comments |= {(*_POOLS, pool.name): [" ".join(pool.remarks)] for pool in stack.pools}
    comments |= {(*_OPERATOR, *path): texts for path, texts in about_operator(stack).items()}
    comments = {path: wrapped(texts, _WIDTH) for path, texts in comments.items()}
    if stack.secrets:
        comments["config",] += [f"  {one_line(ClusterAddress(**cluster).put_in(SECRETS_COMMAND))}"]
    return "".join(f"{line}\n" for line in _lines({"config": config_of(stack, cluster)}, comments))


def _lines(
    mapping: Mapping[str, Any], comments: Mapping[Path, list[str]], above: Path = ()
) -> Iterator[str]:
    indent, depth = "  " * len(above), len(above) + 1
    sections = {path[:depth] for path in comments if len(path) > depth}
    for key, value in mapping.items():
        path = (*above, key)
        for comment in comments.get(path, ()):
            yield f"{indent}# {comment}".rstrip()
        if path in sections and isinstance(value, Mapping) and value:
            yield indent + yaml_text.dump({key: None}).removesuffix(" null\n")
            yield from _lines(value, comments, path)
        else:
            # After a text that ends in blank lines, PyYAML would end the whole document.
            *lines, _ = yaml_text.dump({key: value}).replace("\n...\n", "\n").split("\n")
            yield from (line and indent + line for line in lines)

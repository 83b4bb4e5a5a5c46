"""Keeps encrypted config secret, although the components need it as plain text.

Each encrypted text is remembered, and any input or output that contains one becomes a secret.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pulumi

from gpufleet.core.inputs.project import BadProject, Project
from gpufleet.core.kube.images import Image
from gpufleet.core.kube.taints import Taint
from gpufleet.core.values import SECRET, all_leaves
from gpufleet.engine.run import Run

_SHORTEST_PART = 4
"""A shorter secret counts only as a whole value, or it would be found in most texts."""

_OBJECT_TYPE = {"apiVersion", "kind"}
"""In a Kubernetes object these never come from config, and the checks must read them."""


def remember_secrets(config: Mapping[str, Any]) -> None:
    """Remembers the encrypted texts among the config's decoded values, given by their full keys."""
    encrypted = [value for key, value in config.items() if pulumi.runtime.is_config_secret(key)]
    if not encrypted:
        return
    # Pulumi says which key holds a secret, but not where in it. The stack file shows what is not.
    in_clear: Iterable[Any] = ()
    with suppress(BadProject):
        in_clear = all_leaves(Project.find(Path.cwd()).config(pulumi.get_stack())[0])
    texts = {text for text in all_leaves(encrypted) if isinstance(text, str)}
    texts -= {text for text in in_clear if text != SECRET}
    for text in list(texts):
        with suppress(ValueError):
            taint = Taint.parse(text)  # It reaches the resources in pieces.
            texts |= {taint.key, taint.value}
        with suppress(ValueError):
            if "/" in text:
                texts.add(Image.parse(text).repository)  # So does an image.
    Run.current().secret_texts |= {text.strip().rstrip("/") for text in texts} - {""}


def concealed(value: Any) -> Any:
    """Returns `value`, with each text that contains encrypted config as a Pulumi secret."""
    texts = Run.current().secret_texts
    return _concealed(value, texts) if texts else value


def _concealed(value: Any, texts: frozenset[str]) -> Any:
    if isinstance(value, pulumi.Output):
        return value.apply(lambda known: _concealed(known, texts))
    if isinstance(value, Mapping):
        kept = _OBJECT_TYPE if value.keys() >= _OBJECT_TYPE else ()
        return {k: v if k in kept else _concealed(v, texts) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_concealed(item, texts) for item in value]
    if isinstance(value, str):
        is_secret = value in texts or any(len(it) >= _SHORTEST_PART and it in value for it in texts)
        return pulumi.Output.secret(value) if is_secret else value
    return value


def conceal_inputs(
    args: pulumi.ResourceTransformationArgs,
) -> pulumi.ResourceTransformationResult | None:
    if not Run.current().secret_texts:
        return None
    return pulumi.ResourceTransformationResult(concealed(args.props), args.opts)

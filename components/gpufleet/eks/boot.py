"""A pool's user data as a Pulumi input."""

from collections.abc import Mapping
from typing import Any

import pulumi

from gpufleet.arguments.validation import BadValue
from gpufleet.eks import user_data
from gpufleet.eks.node_settings import Ec2NodeSettings
from gpufleet.engine.errors import refusal
from gpufleet.engine.secrets import concealed


def user_data_input(
    subject: str,
    args: Ec2NodeSettings,
    *,
    local_nvme: bool = False,
    spec: pulumi.Input[Mapping[str, Any]] | None = None,
) -> pulumi.Output[str] | None:
    """Returns the nodes' user data, or None if they need none. It is secret if any part is."""
    if args["user_data"] is None and spec is None and not local_nvme:
        return None

    def text_of(known: Mapping[str, Any]) -> str:
        try:
            # An Output that holds None is a mistake, unlike a setting that is left out.
            extra = None if args["user_data"] is None else known["extra"] or ""
            return user_data.rendered(args["image"], extra, local_nvme, known["spec"] or {})
        except BadValue as error:
            raise refusal(subject, "user_data", str(error), error.fix) from None

    # Encrypted config is recognised by its text, so this must come before any encoding.
    parts = pulumi.Output.all(extra=concealed(args["user_data"]), spec=concealed(spec))
    return parts.apply(text_of)

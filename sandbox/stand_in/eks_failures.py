"""Node groups that fail as they do behind the real provider, and the `aws` that says why.

The provider saves a group's ID before it waits, and an update's inputs even if the roll fails. It
never looks at a group's status again, and rolls only for an input that differs from the saved one.
"""

import json
import shlex
from pathlib import Path

from sandbox.stand_in.server import Properties

ROLLED = ("launchTemplate", "releaseVersion")
NO_CAPACITY = ("AsgInstanceLaunchFailures", "Could not launch On-Demand Instances.")
NO_DRAIN = ("PodEvictionFailure", "Reached max retries while trying to evict pods from nodes.")

_AWS = """#!/bin/sh
for word; do case $word in --nodegroup-name=*) group=${{word#*=}};; esac; done
[ -n "$group" ] && exec cat {folder}/"$group.$2"
"""


def arn_of(group: Properties) -> str:
    place = f"{group['clusterName']}/{group['nodeGroupName']}"
    return f"arn:aws:eks:us-west-2:123456789012:nodegroup/{place}/1"


def described(group: Properties) -> Properties:
    """Returns the provider's answer to a look-up, which has no health issues."""
    return {
        "arn": arn_of(group),
        "labels": group["labels"],
        "launchTemplates": [group["launchTemplate"]],
        "nodeGroupName": group["nodeGroupName"],
        "releaseVersion": group.get("releaseVersion"),
        "scalingConfigs": [group["scalingConfig"]],
        "status": group.get("status", "ACTIVE"),
    }


class Failures:
    def __init__(self) -> None:
        self.cause: tuple[str, str] | None = None
        """EKS's code and message. While it is set, every creation and every roll fails."""
        self._folder: Path | None = None

    def explain_through(self, aws: Path) -> None:
        """Has the sandbox's login command also answer questions about the groups that fail."""
        self._folder = aws.parent / "eks-answers"
        self._folder.mkdir()
        login = aws.read_text().partition("\n")[2]
        aws.write_text(_AWS.format(folder=shlex.quote(str(self._folder))) + login)

    def outcome(
        self, wanted: Properties, saved: Properties | None, live: Properties | None
    ) -> tuple[Properties, str | None]:
        """Returns the group that EKS has after a creation or an update, and the error if any."""
        if saved is None or live is None:
            group = {**wanted, "status": "CREATE_FAILED" if self.cause else "ACTIVE"}
        else:
            group = {**wanted, "status": live.get("status", "ACTIVE")}
            if all(wanted[key] == saved.get(key, wanted[key]) for key in ROLLED):
                return group | {key: live[key] for key in ROLLED}, None
            group |= {key: live[key] for key in ROLLED if self.cause}
        if self.cause:
            self.explain(group, *self.cause)
        return group, self.cause and ": ".join(self.cause)

    def explain(self, group: Properties, code: str, message: str) -> None:
        issues = [] if group["status"] == "ACTIVE" else [{"code": code, "message": message}]
        errors = [{"errorCode": code, "errorMessage": message}]
        answers = {
            "describe-nodegroup": {
                "nodegroup": {"nodegroupArn": arn_of(group), "health": {"issues": issues}}
            },
            "list-updates": {"updateIds": ["1"]},
            "describe-update": {"update": {"status": "Failed", "errors": errors}},
        }
        for command, answer in answers.items():
            if self._folder:
                file = self._folder / f"{group['nodeGroupName']}.{command}"
                file.write_text(json.dumps(answer))

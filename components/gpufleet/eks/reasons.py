"""Reads why a node group failed. Pulumi's AWS provider gives only its status, so `aws` is asked."""

import json
import os
import subprocess
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from gpufleet.core.findings import ServiceError
from gpufleet.core.values import lookup, mappings_in

_SECONDS = 30
_MOST_UPDATES = 40
_CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "AccessKeyId",
    "AWS_SECRET_ACCESS_KEY": "SecretAccessKey",
    "AWS_SESSION_TOKEN": "SessionToken",
}


class Group(NamedTuple):
    """A node group, and the login of its pool."""

    cluster: str
    name: str
    arn: str
    region: str
    profile: str | None
    role: str | None


class Reason(NamedTuple):
    code: str
    message: str


def health_issues(group: Group) -> list[Reason]:
    """Raises ServiceError if they cannot be read."""
    issues = mappings_in(lookup(_described(group, _login(group)), "health.issues"))
    return [Reason(it.get("code", ""), it.get("message", "")) for it in issues]


def update_errors(group: Group) -> list[Reason]:
    """Returns the errors of the group's last update that failed. Raises ServiceError."""
    env = _login(group)
    _described(group, env)
    which = [f"--name={group.cluster}", f"--nodegroup-name={group.name}"]

    def described(id_: str) -> Any:
        return _aws(group, env, "eks", "describe-update", *which, f"--update-id={id_}")

    ids = _aws(group, env, "eks", "list-updates", *which).get("updateIds") or []
    with ThreadPoolExecutor(4) as threads:
        updates = [it.get("update") or {} for it in threads.map(described, ids[:_MOST_UPDATES])]
    failed = (it for it in updates if it.get("status") == "Failed")
    last = max(failed, key=lambda it: str(it.get("createdAt")), default={})
    errors = mappings_in(last.get("errors"))
    return [Reason(it.get("errorCode", ""), it.get("errorMessage", "")) for it in errors]


def _described(group: Group, env: Mapping[str, str]) -> Any:
    which = [f"--cluster-name={group.cluster}", f"--nodegroup-name={group.name}"]
    found = _aws(group, env, "eks", "describe-nodegroup", *which).get("nodegroup")
    if lookup(found, "nodegroupArn") != group.arn:
        raise ServiceError("The pool's login does not lead to the AWS provider's account.")
    return found


def _login(group: Group) -> dict[str, str]:
    """Returns the environment in which `aws` acts as it does for the pool's kubeconfig."""
    env = {**os.environ, **({"AWS_PROFILE": group.profile} if group.profile else {})}
    if group.role:
        role = [f"--role-arn={group.role}", "--role-session-name=gpufleet"]
        given = _aws(group, env, "sts", "assume-role", *role).get("Credentials") or {}
        env |= {name: str(given.get(field)) for name, field in _CREDENTIALS.items()}
    return env


def _aws(group: Group, env: Mapping[str, str], *words: str) -> Mapping[str, Any]:
    command = ["aws", *words, f"--region={group.region}", "--output=json"]
    try:
        done = subprocess.run(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_SECONDS,
            check=True,
        )
        return dict(json.loads(done.stdout))
    except subprocess.CalledProcessError as error:
        said = " ".join(error.stderr.split()).rstrip(".")
        raise ServiceError(f"aws {words[0]} {words[1]} failed: {said}.") from None
    except (OSError, ValueError, TypeError, subprocess.TimeoutExpired):
        raise ServiceError("The command aws is missing, or gave no answer.") from None

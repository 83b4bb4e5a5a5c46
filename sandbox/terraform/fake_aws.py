"""The few EC2, IAM and EKS calls that create a node group. It keeps what it is sent."""

import itertools
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import parse_qsl, quote
from xml.etree.ElementTree import Element, SubElement, tostring

_ACCOUNT = "123456789012"
# EC2 answers with other names for these lists than it is asked with.
_EC2_LISTS = {
    "BlockDeviceMapping": "blockDeviceMappingSet",
    "NetworkInterface": "networkInterfaceSet",
    "SecurityGroupId": "securityGroupIdSet",
    "Tag": "tagSet",
    "TagSpecification": "tagSpecificationSet",
}

Fields = Iterable[tuple[str, str]]
"""Dotted paths and their values, as in `Tags.member.1.Key`."""


class FakeAws:
    """A call that it does not know raises LookupError."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._templates: dict[str, Mapping[str, str]] = {}
        self._ids: dict[str, str] = {}
        self._roles: dict[str, Mapping[str, str]] = {}
        self._policies: dict[str, list[str]] = {}
        self._groups: dict[str, dict[str, Any]] = {}

    def ec2(self, body: str) -> str:
        form = dict(parse_qsl(body))
        match form["Action"]:
            case "CreateLaunchTemplate":
                id_ = f"lt-{next(self._numbers):017x}"
                self._templates[id_], self._ids[form["LaunchTemplateName"]] = form, id_
                fields = _under("launchTemplate", self._template(id_))
            case "DescribeLaunchTemplates":
                id_ = form.get("LaunchTemplateId.1") or self._ids[form["LaunchTemplateName.1"]]
                fields = _under("launchTemplates.1", self._template(id_))
            case "DescribeLaunchTemplateVersions":
                fields = _under(
                    "launchTemplateVersionSet.1", self._version(form["LaunchTemplateId"])
                )
            case action:
                raise LookupError(action)
        return _xml(f"{form['Action']}Response", fields, "item")

    def _template(self, id_: str) -> Fields:
        form = self._templates[id_]
        return [
            ("launchTemplateId", id_),
            ("launchTemplateName", form["LaunchTemplateName"]),
            ("defaultVersionNumber", "1"),
            ("latestVersionNumber", "1"),
            *_in_ec2_names(_inside("TagSpecification.1", form)),
        ]

    def _version(self, id_: str) -> Fields:
        data = _in_ec2_names(_inside("LaunchTemplateData", self._templates[id_]))
        return [
            ("launchTemplateId", id_),
            ("versionNumber", "1"),
            *_under("launchTemplateData", data),
        ]

    def iam(self, body: str) -> str:
        form = dict(parse_qsl(body))
        action, name = form["Action"], form["RoleName"]
        fields: Fields = []
        match action:
            case "CreateRole":
                self._roles[name], self._policies[name] = form, []
                fields = _under("Role", self._role(name))
            case "GetRole":
                fields = _under("Role", self._role(name))
            case "AttachRolePolicy":
                self._policies[name].append(form["PolicyArn"])
            case "ListAttachedRolePolicies":
                attached = enumerate(self._policies[name])
                fields = [(f"AttachedPolicies.{n}.PolicyArn", arn) for n, arn in attached]
            case "ListRolePolicies":
                pass
            case _:
                raise LookupError(action)
        return _xml(
            f"{action}Response",
            _under(f"{action}Result", [("IsTruncated", "false"), *fields]),
            "member",
        )

    def _role(self, name: str) -> Fields:
        form = self._roles[name]
        return [
            *((key, form[key]) for key in ("RoleName", "Path", "MaxSessionDuration")),
            ("RoleId", "AROASANDBOXSANDBOX000"),
            ("Arn", f"arn:aws:iam::{_ACCOUNT}:role/{name}"),
            ("CreateDate", "2026-01-01T00:00:00Z"),
            ("AssumeRolePolicyDocument", quote(form["AssumeRolePolicyDocument"])),
            *_under("Tags", _inside("Tags.member", form)),
        ]

    def eks(self, method: str, path: str, body: str) -> str:
        if method == "POST" and (found := re.fullmatch(r"clusters/([^/]+)/node-groups", path)):
            group, cluster = json.loads(body), found[1]
            name = group["nodegroupName"]
            path = f"{path}/{name}"
            self._groups[path] = {
                "amiType": "CUSTOM",  # Only a group with a custom AMI sends no type.
                "version": "1.34",
                "releaseVersion": "1.34.1-20260101",
                "updateConfig": {"maxUnavailable": 1},
                **group,
                "clusterName": cluster,
                "nodegroupArn": f"arn:aws:eks:us-west-2:{_ACCOUNT}:nodegroup/{cluster}/{name}/1",
                "status": "ACTIVE",
            }
        elif method != "GET":
            raise LookupError(method)
        return json.dumps({"nodegroup": self._groups[path]})


def _inside(parent: str, form: Mapping[str, str]) -> Fields:
    prefix = f"{parent}."
    return [(key.removeprefix(prefix), form[key]) for key in form if key.startswith(prefix)]


def _under(parent: str, fields: Fields) -> Fields:
    return [(f"{parent}.{path}", value) for path, value in fields]


def _in_ec2_names(fields: Fields) -> Fields:
    def renamed(part: str) -> str:
        return _EC2_LISTS.get(part, part[0].lower() + part[1:])

    named = ((".".join(map(renamed, path.split("."))), value) for path, value in fields)
    # An interface's own groups have yet another name.
    return [(re.sub(r"(?<=\d\.)securityGroupIdSet", "groupSet", path), it) for path, it in named]


def _xml(root: str, fields: Fields, item_tag: str) -> str:
    """A number in a path stands for an item of a list."""
    elements: dict[tuple[str, ...], Element] = {(): Element(root)}
    # A request lists its fields by the alphabet, in which item 10 comes before item 2.
    for path, value in sorted(fields, key=lambda it: [p.zfill(3) for p in it[0].split(".")]):
        parts: tuple[str, ...] = ()
        for part in path.split("."):
            parent, parts = elements[parts], (*parts, part)
            if parts not in elements:
                item = "groupId" if parent.tag == "groupSet" else item_tag
                elements[parts] = SubElement(parent, item if part.isdigit() else part)
        elements[parts].text = value
    return tostring(elements[()], encoding="unicode")

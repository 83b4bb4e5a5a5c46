"""Versions of Kubernetes, Talos and the operator, as each command and component judges them."""

import pytest
import yaml

from gpufleet import GpuOperatorRelease, GpuPolicyAdapter, Pool, testing
from gpufleet.core.adoption.differences import mismatches
from gpufleet.core.adoption.stack import stack_for_release
from gpufleet.core.adoption.stack_file import stack_file
from gpufleet.core.catalog.platforms import PLATFORMS
from gpufleet.core.diagnosis.snapshot import Snapshot
from stacks import existing
from support import running_operators, snapshots

PINNED = {"driver": {"version": "595.91.07"}}
ON_TALOS = {
    "driver": {"enabled": False},
    "toolkit": {"enabled": False},
    "hostPaths": {"driverInstallDir": "/usr/local"},
}
KNOWN, PATCH_RELEASE = "v26.7.0", "v26.7.2"
ITS_OPERANDS = {
    "driver": {"version": "595.91.07", "manager": {"version": "v0.12.1"}},
    "toolkit": {"version": "v1.20.1"},
    "devicePlugin": {"version": "v0.20.1"},
    "gfd": {"version": "v0.20.1"},
    "dcgm": {"version": "4.6.1-1-ubuntu24.04"},
    "dcgmExporter": {"version": "4.6.1-4.8.4-distroless"},
    "migManager": {"version": "v0.15.1"},
    "validator": {"version": PATCH_RELEASE},
}


@pytest.mark.parametrize("options", ["", "--chart-version v26.7.0"])
def test_check_compares_kubernetes_with_an_assumed_chart_too_and_says_so(check, options):
    result = check("kubeadm", PINNED, options=f"--kubernetes 1.29 {options}")
    assert result.found == [("kubernetes-unsupported", "warning", "chart-version")]
    assert ("is assumed" in result.said, result.status) == (not options, 0)
    assert check("kubeadm", PINNED, options=f"--kubernetes 1.37 {options}").found == []


def test_check_does_not_hold_an_older_chart_to_a_later_charts_oldest_kubernetes(check):
    result = check("kubeadm", PINNED, options="--kubernetes 1.29 --chart-version v24.9.2")
    assert "kubernetes-unsupported" not in [rule for rule, *_ in result.found]


@pytest.mark.parametrize(
    ("version", "rules"), [("v1.14.0", []), ("v1.15.0-beta.1", ["unknown-talos-version"])]
)
def test_check_and_doctor_warn_only_of_a_talos_after_1_14(check, version, rules):
    result = check("talos", ON_TALOS, options=f"--os talos-{version}")
    assert ([rule for rule, *_ in result.found], result.status) == (rules, 0)
    node = snapshots.node(osImage=f"Talos ({version})")
    running = snapshots.without(snapshots.DRIVER, snapshots.TOOLKIT)
    diagnosis = snapshots.examine(node, spec=ON_TALOS, running=running)
    assert [it.rule for it in diagnosis.findings] == rules


@pytest.mark.parametrize("platform", PLATFORMS)
def test_check_says_of_a_patch_release_what_it_says_of_its_line(check, platform):
    known, patch = (
        check(platform, PINNED, options=f"--chart-version {it}") for it in (KNOWN, PATCH_RELEASE)
    )
    assert (patch.found, patch.daemonsets) == (known.found, known.daemonsets)


def test_check_and_doctor_find_nothing_wrong_with_its_newer_operands(check):
    assert check("kubeadm", ITS_OPERANDS, options=f"--chart-version {PATCH_RELEASE}").found == []
    node = snapshots.node(kubeletVersion="v1.37.1")
    snapshots.assert_healthy(snapshots.examine(node, spec=ITS_OPERANDS))


def release(version, platform="kubeadm", **args):
    return lambda: GpuOperatorRelease(
        "gpu", pools=[Pool("a", platform)], context="c", chart_version=version, **args
    )


@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_patch_release_gets_its_lines_values_and_keeps_the_driver(platform):
    known = testing.run(release(KNOWN, platform), raise_on_refusal=False)
    patch = testing.run(release(PATCH_RELEASE, platform), against=known, raise_on_refusal=False)
    assert (patch.findings, patch.values) == (known.findings, known.values)

    def others(result):
        return [it for it in result.resources if not it.type.endswith(":Release")]

    assert others(patch) == others(known)


def test_a_patch_release_is_installed_by_helm_olm_and_the_adapter():
    def adapter():
        settings = {"kubernetes_provider": "k3s", "container_runtime": "containerd", "context": "c"}
        GpuPolicyAdapter("gpu", chart_version=PATCH_RELEASE, **settings)

    for program in (release(PATCH_RELEASE), adapter):
        result = testing.run(program)
        assert (result.findings, result.one("Release").inputs["version"]) == ([], PATCH_RELEASE)
    subscriptions = testing.run(release(PATCH_RELEASE, "openshift")).of_type("Subscription")
    assert "v26.7" in [it.inputs["spec"]["channel"] for it in subscriptions]


def test_a_patch_release_is_imported_and_matches_its_program():
    operator = running_operators.running({}, PATCH_RELEASE, defaults=ITS_OPERANDS)
    stack = stack_for_release(Snapshot([running_operators.node("a")]), operator)
    config = yaml.safe_load(stack_file(stack, {"context": "prod"}))["config"]
    result = testing.run(existing.main, config=config, project="gpufleet")
    (plan,) = result.report.releases
    assert (plan.version, result.findings) == (PATCH_RELEASE, [])
    assert [*mismatches(operator, plan, plan.version, plan.values)] == []

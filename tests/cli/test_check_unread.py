"""What could not be read fails the run if it is in use, and is only mentioned if it is not."""

import json

import pytest
import yaml

from gpufleet.cli.main import main
from support import write_tree
from support.gitops import (
    BAD,
    GOOD,
    argo,
    config_map,
    flux,
    flux_kustomization,
    flux_patch,
    manifest,
)

BASE = {"base/r.yaml": flux(values=GOOD), "base/kustomization.yaml": {"resources": ["r.yaml"]}}
REMOTE = "https://git.example.com/acme/platform//extras?ref=v1"
ON = "- {op: replace, path: /spec/values/driver/enabled, value: true}"
PATCH = {"target": {"kind": "HelmRelease"}, "patch": ON}
DRIVER = manifest("NVIDIADriver", "d", "nvidia.com/v1alpha1")
PARTS = {"kind": "Component", "apiVersion": "kustomize.config.k8s.io/v1alpha1"}


def broken(document):
    return yaml.safe_dump(document) + "oops: [\n"


def prod(**fields):
    return {"prod/kustomization.yaml": {"resources": ["../base"], **fields}}


def helmfile(**fields):
    entry = {"name": "gpu", "chart": "nvidia/gpu-operator", "values": ["v.yaml"]}
    return {"h/helmfile.yaml": {**fields, "releases": [entry]}, "h/v.yaml": GOOD}


BROKEN_OVERLAYS = {
    "a tab": ({"prod/kustomization.yaml": "resources:\n\t- ../base\n"}, "prod/kustomization.yaml"),
    "no list": (prod(resources="../base"), "must be a list"),
    "a misspelt field": (prod(patchs=[PATCH]), "no field"),
    "a missing resource": (prod(resources=["../base", "no.yaml"]), "prod/no.yaml is missing"),
    "a missing base": (prod(resources=["../bsae"], patches=[PATCH]), "bsae is missing"),
    "a missing patch": (prod(patches=[{"path": "no.yaml"}]), "prod/no.yaml is missing"),
    "a missing old patch": (prod(patchesStrategicMerge=["no.yaml"]), "prod/no.yaml is missing"),
    "a broken patch": ({**prod(patches=[{"path": "p.yaml"}]), "prod/p.yaml": "a: ["}, "p.yaml"),
    "a broken inline patch": (prod(patches=[{"patch": "a: [\n"}]), "prod/kustomization.yaml"),
    "a patch for another name": (
        prod(patches=[{"patch": yaml.safe_dump(manifest("HelmRelease", "gpu"))}]),
        "matches no object",
    ),
    "a missing component": (prod(components=["../no"]), "no is missing"),
    "a broken component": (
        {**prod(components=["../c"]), "c/kustomization.yaml": broken(PARTS)},
        "c/kustomization.yaml",
    ),
    "a remote component": (prod(components=[REMOTE]), "is remote"),
    "a remote base beside": (prod(resources=["../base", REMOTE]), "is remote"),
    "a patched remote base": (prod(resources=[REMOTE], patches=[PATCH]), "is remote"),
    "a remote operator": (prod(resources=["github.com/a/b/gpu-operator?ref=1"]), "is remote"),
    "a broken driver": (
        {**prod(resources=["../base", "d.yaml"]), "prod/d.yaml": broken(DRIVER)},
        "prod/d.yaml",
    ),
    "a patch that misses a driver": (
        {
            **prod(
                resources=["../base", "d.yaml"],
                patches=[{"target": {"kind": "NVIDIADriver"}, "patch": "- {op: remove, path: /a}"}],
            ),
            "prod/d.yaml": DRIVER,
        },
        "does not apply",
    ),
}


@pytest.mark.parametrize("name", BROKEN_OVERLAYS)
def test_a_broken_overlay_fails_the_run(check_tree, name):
    files, phrase = BROKEN_OVERLAYS[name]
    result = check_tree({**BASE, **files})
    assert (result.status, phrase in result.stderr) == (2, True)
    assert check_tree({}, "prod/kustomization.yaml", "--platform=eks-al2023").status == 2


@pytest.mark.parametrize(
    "content",
    [
        "resources:\n\t- a.yaml\n",
        {"resources": ["no.yaml", REMOTE]},
        {"namespace": "gpu-operator", "resources": ["https://example.com/nvidia-plugin.yml"]},
        {"resources": ["https://github.com/ROCm/gpu-operator/config/default?ref=v1"]},
    ],
)
def test_another_applications_broken_overlay_is_not_mentioned(check_tree, content):
    assert check_tree({**BASE, "web/kustomization.yaml": content}).findings == []


@pytest.mark.parametrize(
    "files",
    [
        {"gpu-operator/overlays/prod/kustomization.yaml": {"resources": ["../base"]}},
        {"overlays/ci/kustomization.yaml": broken({"resources": ["../../base"]})},
        {"clusters/ci/ks.yaml": broken(flux_kustomization("./base"))},
        {"ks.yaml": flux_kustomization("./bsae", patches=[PATCH])},
        {
            "a.yaml": manifest(
                "Application", source={"path": "b", "kustomize": {"patches": [PATCH]}}
            )
        },
    ],
)
def test_a_broken_overlay_is_known_by_its_path_or_its_patches(check_tree, files):
    result = check_tree({**BASE, **files})
    assert (result.status, next(iter(files)) in result.stderr) == (2, True)


@pytest.mark.parametrize(("name", "is_named"), [("gpu-operator", True), ("web", False)])
def test_the_operators_missing_folder_is_named(check_tree, name, is_named):
    deployer = flux_kustomization("./bsae", dependsOn=[{"name": "gpu-operator"}])
    result = check_tree({**BASE, "ks.yaml": {**deployer, "metadata": {"name": name}}})
    assert (result.status, "./bsae is missing" in result.said) == (0, is_named)


def test_a_remote_manifest_beside_the_operator_is_only_named(check_tree):
    result = check_tree({**BASE, **prod(resources=["../base", "https://example.com/crds.yaml"])})
    assert (result.status, result.found) == (0, [("passed-over", "warning", "input")])


FROM_MAP = flux(valuesFrom=[{"kind": "ConfigMap", "name": "v"}])
POLICY = manifest("ClusterPolicy", api="nvidia.com/v1", **GOOD)
FLUX = {"ks.yaml": flux_kustomization("./apps"), "apps/r.yaml": flux(values=GOOD)}
ARGO_FOLDER = {"app.yaml": manifest("Application", source={"path": "apps"}), "apps/p.yaml": POLICY}
ARGO = {"a/app.yaml": argo(valueFiles=["$git/a/v.yaml"]), "a/v.yaml": GOOD}
FLEET = {"f/fleet.yaml": {"helm": {"chart": "gpu-operator", "valuesFiles": ["v.yaml"]}}}
# Each has the files, what is then broken, a path for it that is in use, and one that is not.
USES = {
    "Flux": (FLUX, POLICY, "apps/more/p.yaml", "attic/p.yaml"),
    "Argo CD's folder": (ARGO_FOLDER, DRIVER, "apps/d.yaml", "attic/d.yaml"),
    "Argo CD's values": (ARGO, GOOD, "a/v.yaml", "a/old.yaml"),
    "Fleet": ({**FLEET, "f/v.yaml": GOOD}, GOOD, "f/v.yaml", "f/old.yaml"),
    "helmfile": (helmfile(), GOOD, "h/v.yaml", "h/old/v2.yaml"),
    "a script's values": (
        {"up.sh": "helm install a nvidia/gpu-operator -f gpu/v.yaml", "gpu/v.yaml": GOOD},
        GOOD,
        "gpu/v.yaml",
        "gpu/old.yaml",
    ),
    "a script": (
        {**BASE, "up.sh": "kubectl apply -f base/p.yaml\n# base/o.yaml"},
        POLICY,
        "base/p.yaml",
        "base/o.yaml",
    ),
}


@pytest.mark.parametrize("name", USES)
def test_a_broken_file_fails_the_run_only_if_it_is_in_use(check_tree, name):
    files, document, used, unused = USES[name]
    result = check_tree({**files, unused: broken(document)})
    assert (result.status, unused in result.said) == (0, True)
    result = check_tree({used: broken(document)})
    assert (result.status, used in result.stderr) == (2, True)


CHART = {"apiVersion": "v2", "name": "a", "dependencies": [{"name": "gpu-operator"}]}


@pytest.mark.parametrize(
    "files",
    [
        {"ks.yaml": broken(flux_kustomization("./base"))},
        {"app.yaml": broken(manifest("Application", "a", source={"path": "base"}))},
        {"c/Chart.yaml": broken(CHART)},
        {**FLUX, "dev/sync.yaml": flux_kustomization("./dev"), "dev/p.yaml": broken(POLICY)},
        {"f/fleet.yaml": broken(FLEET["f/fleet.yaml"])},
        {"m/r.yaml": FROM_MAP, "m/v.yaml": broken(config_map("v"))},
        {**helmfile(bases=["b.yaml"]), "h/b.yaml": "a: ["},
        helmfile(bases=["no.yaml"]),
    ],
)
def test_a_broken_file_that_deploys_or_feeds_the_operator_fails_the_run(check_tree, files):
    assert check_tree({**BASE, **files}).status == 2


RELEASE = yaml.safe_dump(flux(values=BAD))
LAUGHS = "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9 if n else 'x'}]\n" for n in range(9))
TOO_LARGE = {
    "bytes": ("r.yaml", lambda: f"# {'x' * 6_000_000}\n{RELEASE}"),
    "tokens": ("r.yaml", lambda: f"a: [{'0,' * 160_000}]\n---\n{RELEASE}"),
    "tokens in JSON": ("r.json", lambda: json.dumps({**flux(), "a": [0] * 160_000})),
    "tokens in a List": (
        "r.yaml",
        lambda: yaml.safe_dump({"kind": "List", "items": [flux()]}) + f"a: [{'0,' * 160_000}]",
    ),
    "depth": ("r.yaml", lambda: f"{RELEASE}a: {'[' * 200}{']' * 200}"),
    "aliases": ("r.yaml", lambda: RELEASE + LAUGHS),
    "Terraform": (
        "main.tf",
        lambda: f'# {"x" * 600_000}\nresource "helm_release" "a" {{\n chart = "gpu-operator"\n}}\n',
    ),
}


@pytest.mark.parametrize("limit", TOO_LARGE)
def test_a_release_beyond_a_limit_fails_the_run(check_tree, limit):
    name, content = TOO_LARGE[limit]
    result = check_tree({**BASE, f"big/{name}": content()})
    assert (result.status, f"big/{name}" in result.stderr) == (2, True)


def test_another_applications_large_manifest_does_not_fail_the_overlay(check_tree):
    large = f"kind: ConfigMap\na: [{'0,' * 160_000}]"
    files = {**BASE, **prod(resources=["../base", "big.yaml"]), "prod/big.yaml": large}
    assert check_tree(files).findings == []


LOOPS = {
    "kustomizations": (
        {**prod(resources=["../base", "../b"]), "b/kustomization.yaml": {"resources": ["../prod"]}},
        {},
    ),
    "components": (
        {**prod(components=["../c"]), "c/kustomization.yaml": {**PARTS, "components": ["."]}},
        {},
    ),
    "helmfile's bases": (
        {**helmfile(bases=["b.yaml"] * 9), "h/b.yaml": {"bases": ["helmfile.yaml"] * 9}},
        {},
    ),
    "helmfiles": (helmfile(helmfiles=[{"path": "helmfile.yaml"}]), {}),
    "links to the folder": (prod(resources=["../base", "a", "b"]), {"prod/a": ".", "prod/b": "."}),
    "links to each other": (prod(resources=["a"]), {"prod/a": "b", "prod/b": "a"}),
    "a values file": (FLEET, {"f/v.yaml": "v.yaml"}),
    "a deployed folder": ({"ks.yaml": flux_kustomization("./a")}, {"a": "a"}),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_is_refused(check_tree, tmp_path, name):
    files, links = LOOPS[name]
    write_tree(tmp_path, {**BASE, **files})
    for link, target in links.items():
        (tmp_path / link).symlink_to(target)
    result = check_tree({})
    assert result.status == 2
    assert "includes itself" in result.stderr or "symbolic links" in result.stderr


def test_the_text_does_not_say_no_findings_of_what_was_not_read(check_tree, capsys):
    check_tree({**BASE, "prod/kustomization.yaml": "resources:\n\t- ../base\n"})
    assert main(["check", ".", "--platform=eks-al2023"]) == 2
    assert "No findings" not in capsys.readouterr().out


READY = {"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", "metadata": {"name": "p"}}
PARTIAL = {**READY, "spec": {"driver": {"enabled": True}}}
STEPS = {"spec": {"steps": [{"try": [{"assert": {"file": "ready.yaml"}}]}]}}
AMD = {"kmm": {"enabled": True}, "node-feature-discovery": {"enabled": False}}
AMD_SOURCE = manifest("HelmRepository", "charts", url="https://rocm.github.io/gpu-operator")
INSTALL = "helm install gpu nvidia/gpu-operator --version v25.10.1\n"
NOT_OURS = {
    "a status": {"t/a.yaml": {**READY, "status": {"state": "ready"}}},
    "an expression": {"t/a.yaml": {**READY, "(status.state == 'ready')": True}},
    "a name alone": {"t/a.yaml": READY},
    "kuttl": {"t/01-assert.yaml": PARTIAL, "t/02-errors.yaml": PARTIAL},
    "Chainsaw": {"t/ready.yaml": PARTIAL, "t/chainsaw-test.yaml": STEPS},
    "Chainsaw with a timeout": {
        "t/ready.yaml": PARTIAL,
        "t/chainsaw-test.yaml": "try:\n- assert:\n    timeout: 5m\n    file: ready.yaml\n",
    },
    "a test's status": {"tests/gpu/01-check.yaml": {**PARTIAL, "status": {"state": "ready"}}},
    "a broken example": {"examples/gpu-operator/values.yaml": broken(GOOD)},
    "a remote dashboard": {"gpu-operator/dashboards/kustomization.yaml": {"resources": [REMOTE]}},
    "a HelmRelease's assertion": {"t/assert-up.yaml": flux_patch(BAD)},
    "CI": {".github/workflows/e2e.yml": {"run": INSTALL}, ".gitlab-ci.yml": {"script": INSTALL}},
    "broken CI": {".circleci/config.yml": "chart: gpu-operator\n\ta: ["},
    "notes": {"docs/up.sh": INSTALL, "notes.yaml": {"how": INSTALL}},
    "comments": {"a.sh": f"# {INSTALL}echo '{INSTALL[:-1]}'", "a.ts": f"// {INSTALL}"},
    "an image": {"a.sh": "docker pull nvcr.io/nvidia/gpu-operator:v25.10.1"},
    "a namespace": {"a.sh": "helm install x prom/exporter -n gpu-operator"},
    "AMD's script": {"a.sh": "helm install amd rocm/gpu-operator --version v1.4.0"},
    "AMD's code": {"a.ts": "x({\n chart: 'gpu-operator',\n repo: 'https://rocm.github.io/x'})"},
    "Intel's role": {"a.yml": [{"helm": {"chart_ref": "intel/gpu-operator"}}]},
    "AMD's values": {"a/r.yaml": flux(values=AMD), "gpu-operator/values.yaml": AMD},
    "AMD's source": {
        "a/r.yaml": manifest(
            "HelmRelease",
            chart={"spec": {"chart": "gpu-operator", "sourceRef": {"name": "charts"}}},
        ),
        "a/source.yaml": AMD_SOURCE,
    },
}


@pytest.mark.parametrize("name", NOT_OURS)
def test_what_does_not_deploy_the_operator_is_not_mentioned(check_tree, name):
    result = check_tree({"gpu/values.yaml": GOOD, **NOT_OURS[name]})
    assert (result.findings, len(result.releases)) == ([], 1)
    assert not any(file in result.said for file in NOT_OURS[name])


def test_a_live_cluster_policy_is_checked_despite_its_status(check_tree):
    assert check_tree({"p.yaml": {**PARTIAL, "status": {"state": "ready"}}}).status == 1

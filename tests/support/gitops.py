"""Small objects and files of the tools that install the operator, for the tests of `check`."""

# On eks-al2023 the image brings the driver and the toolkit.
GOOD = {"driver": {"enabled": False}, "toolkit": {"enabled": False}}
BAD = {"driver": {"enabled": True}, "toolkit": {"enabled": False}}
ON, OFF = {"driver": {"enabled": True}}, {"driver": {"enabled": False}}


def manifest(kind, name="gpu-operator", api="v1", **spec):
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name}, "spec": spec}


def flux(chart="gpu-operator", **spec):
    return manifest("HelmRelease", chart={"spec": {"chart": chart}}, **spec)


def flux_patch(values):
    return manifest("HelmRelease", values=values)


def flux_kustomization(path, **spec):
    return manifest("Kustomization", api="kustomize.toolkit.fluxcd.io/v1", path=path, **spec)


def argo(**helm):
    return manifest("Application", source={"chart": "gpu-operator", "helm": helm})


def helm_chart(**spec):
    return manifest("HelmChart", chart="gpu-operator", **spec)


def config_map(name, **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def umbrella(**dependency):
    entry = {"name": "gpu-operator", "version": "v26.3.3", **dependency}
    return {"apiVersion": "v2", "name": "stack", "version": "1.0.0", "dependencies": [entry]}

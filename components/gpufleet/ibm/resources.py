"""A worker pool, and the wait for its workers.

They are two resources because a failed create leaves nothing in the state: a pool whose workers
are slow must not be forgotten. Pulumi's state holds this module's path and the providers' class
names: keep them.
"""

import secrets
import shlex
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import pulumi
from pulumi import dynamic

from gpufleet.base.dynamic import Props, Provider, RerunProvider, changed, failures, is_known
from gpufleet.base.waiting import wait
from gpufleet.core.findings import ServiceError
from gpufleet.core.text import listed
from gpufleet.core.values import lookup
from gpufleet.ibm.api import WorkerPools, is_going, users_labels, zones_of

# A replacement that finds the pool it replaces, as `up --replace` does, takes over this label.
# The deletion that follows then spares the pool.
CLAIM = "gpufleet.io/claim"

_REPLACED_BY = ("cluster", "vpc", "flavor", "os")
_LOGIN = ("api_key", "endpoint", "iam_endpoint", "resource_group", "minutes")
_SETTINGS = ("zones", "size", "labels", "taints")


class WorkerPoolProvider(Provider):
    def check(self, olds: Props, news: Props) -> dynamic.CheckResult:
        before, after = olds.get("zones") or {}, news["zones"]
        moved = [
            f"A zone cannot change its subnet. Remove {zone} in one update, which deletes its "
            "workers, and add it again in the next."
            for zone, subnet in after.items()
            if is_known(subnet) and before.get(zone, subnet) != subnet
        ]
        return failures(news, "zones", [] if changed(olds, news, _REPLACED_BY) else moved)

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        replaces = changed(olds, news, _REPLACED_BY)
        if news.get("adopt") not in (None, olds["name"]):
            replaces.append("adopt")
        changes = replaces or changed(olds, news, (*_LOGIN, *_SETTINGS))
        return dynamic.DiffResult(changes=bool(changes), replaces=replaces)

    def create(self, props: Props) -> dynamic.CreateResult:
        name = props.get("adopt") or props["new_name"]
        outputs = {**props, "name": name, "claim": secrets.token_hex(6)}
        api = WorkerPools(props)
        # Unless it is adopted, a pool of this name is from an update that was cut short.
        if found := api.get(name):
            _check_is_alike(found, props)
            _converge(api, found["id"], {}, outputs)
            return dynamic.CreateResult(found["id"], outputs)
        if props.get("adopt"):
            raise ServiceError(f"Cluster {props['cluster']} has no worker pool {name!r}.")
        # Zones bring workers, which must not join before the pool has its taints.
        id_ = api.create(
            name,
            flavor=props["flavor"],
            vpcID=props["vpc"],
            workerCount=int(props["size"]),
            operatingSystem=props["os"],
            labels=props["labels"],
            zones=[],
        )
        try:
            _converge(api, id_, {}, outputs)
        except ServiceError:
            with suppress(ServiceError):
                api.remove(id_)
            raise
        return dynamic.CreateResult(id_, outputs)

    def update(self, id_: str, olds: Props, news: Props) -> dynamic.UpdateResult:
        outputs = {**news, "name": olds["name"], "claim": olds["claim"]}
        _converge(WorkerPools(news), id_, olds, outputs)
        return dynamic.UpdateResult(outputs)

    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        pool = WorkerPools(props).get(id_)
        if not pool or is_going(pool):
            return dynamic.ReadResult("", {})
        live = {kind: pool.get(kind) or {} for kind in ("labels", "taints")}
        drifted = {kind: {k: v for k, v in live[kind].items() if k in props[kind]} for kind in live}
        size = props["size"] if pool.get("autoscaleEnabled") else pool["workerCount"]
        return dynamic.ReadResult(id_, {**props, **drifted, "size": size, "zones": zones_of(pool)})

    def delete(self, id_: str, props: Props) -> None:
        api = WorkerPools(props)
        pool = api.get(id_)
        if pool and (pool.get("labels") or {}).get(CLAIM, props["claim"]) != props["claim"]:
            return
        if pool and not is_going(pool):
            api.remove(id_)

        def pending() -> str | None:
            return f"{len(api.workers(id_))} workers are left" if api.get(id_) else None

        _wait(f"worker pool {props['name']} to go", props, pending)


def _check_is_alike(pool: Mapping[str, Any], props: Props) -> None:
    name = pool["poolName"]
    if is_going(pool):
        raise ServiceError(f"Worker pool {name} is being deleted. Run pulumi up when it is gone.")
    facts = {"flavor": pool["flavor"], "os": pool.get("operatingSystem") or props["os"]}
    if props.get("adopt"):
        facts["zones"] = zones_of(pool)
    if unlike := [f"{key}: {value}" for key, value in facts.items() if value != props[key]]:
        raise ServiceError(f"Worker pool {name} is not as described. Set {listed(unlike)}.")


def _converge(api: WorkerPools, id_: str, olds: Props, news: Props) -> None:
    pool = api.get(id_)
    if not pool:
        raise ServiceError(f"Worker pool {news['name']} is gone. Run pulumi refresh, then up.")
    wanted = {"labels": {**news["labels"], CLAIM: news["claim"]}, "taints": news["taints"]}
    live = {"labels": users_labels(pool), "taints": pool.get("taints") or {}}
    # These calls replace the whole set, so what others have put there is sent back.
    for kind, replace in (("labels", api.replace_labels), ("taints", api.replace_taints)):
        others = {key: value for key, value in live[kind].items() if key not in olds.get(kind, ())}
        if (merged := others | wanted[kind]) != live[kind]:
            replace(id_, merged)
    if not pool.get("autoscaleEnabled") and pool["workerCount"] != news["size"]:
        api.resize(id_, int(news["size"]))
    zones = zones_of(pool)
    for zone in sorted(news["zones"].keys() - zones.keys()):
        api.add_zone(id_, zone, news["zones"][zone])
    for zone in sorted((zones.keys() & olds.get("zones", ())) - news["zones"].keys()):
        api.remove_zone(id_, zone)


class WorkersProvider(RerunProvider):
    inputs = ("pool", "zones", "size")

    def create(self, props: Props) -> dynamic.CreateResult:
        return dynamic.CreateResult("workers", _await_workers(props))


def _await_workers(props: Props) -> Props:
    def pending() -> str | None:
        pool = api.get(props["pool"])
        if not pool:
            raise ServiceError("The worker pool is gone. Run pulumi refresh, then up.")
        workers = [worker for worker in api.workers(pool["id"]) if not is_going(worker)]
        states = Counter(lookup(worker, "lifecycle.actualState") or "new" for worker in workers)
        for worker in workers:
            if str(state := lookup(worker, "lifecycle.actualState")).endswith("_failed"):
                which = ["--cluster", props["cluster"], "--worker", worker["id"]]
                raise ServiceError(
                    f"Worker {worker['id']} is in state {state}: "
                    f"{lookup(worker, 'lifecycle.message')} The pool is kept. Remove the cause, "
                    f"run `ibmcloud oc worker replace {shlex.join(which)}`, then pulumi up."
                )
        wanted = pool["workerCount"] * len(props["zones"])
        if pool.get("autoscaleEnabled"):
            wanted = len(workers)
        if states["deployed"] >= wanted:
            return None
        others = (f"{count} {state}" for state, count in states.items() if state != "deployed")
        return listed([f"{states['deployed']} of {wanted} deployed", *others])

    api = WorkerPools(props)
    _wait("the pool's workers", props, pending)
    # Nothing reads this resource again, so it need not keep the key.
    return {**props, "api_key": None}


def _wait(what: str, props: Props, pending: Callable[[], str | None]) -> None:
    if progress := wait(what, props["minutes"], pending):
        raise ServiceError(
            f"Gave up waiting for {what} after {props['minutes']:g} minutes: {progress}. "
            "Nothing was undone. Run the same command to wait again, or raise wait_minutes."
        )


_SECRET_KEY = pulumi.ResourceOptions(additional_secret_outputs=["api_key"])


class WorkerPool(dynamic.Resource, module="gpufleet", name="IbmWorkerPool"):
    name: pulumi.Output[str]

    def __init__(self, name: str, props: Props, opts: pulumi.ResourceOptions) -> None:
        outputs = {**props, "name": None}
        super().__init__(WorkerPoolProvider(), name, outputs, opts.merge(_SECRET_KEY))


class Workers(dynamic.Resource, module="gpufleet", name="IbmWorkers"):
    def __init__(self, name: str, props: Props, opts: pulumi.ResourceOptions) -> None:
        super().__init__(WorkersProvider(), name, props, opts.merge(_SECRET_KEY))

"""Reaches a Ray cluster, and finds a place on it for a worker at each device."""

import logging
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from gcompute.apps.batch.claims import usable_devices
from gcompute.backends.info import DeviceInfo
from gcompute.core.errors import DeviceError, require

NODE = "ray.io/node-id"  # the label
_RESERVED = 128 << 20  # bytes a worker. Any resource would tie it to its place, and this one leaves the cores to others
# Keeps a Ray of our own off the network. Left alone, it finds its address by way of a public one and listens there.
# Even with statistics off, it asks clouds' metadata services about the machine, and reports that they are off; a proxy
# with no host stops those requests before they start.
ON_LOOPBACK = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "http_proxy": "http://",
    "https_proxy": "http://",
    "no_proxy": "localhost,127.0.0.1",
}


@contextmanager
def _environment(changes: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in changes if name in os.environ}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name in changes:
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def connected(address: str) -> Iterator[None]:
    """With no address here or in RAY_ADDRESS, it starts a Ray that lasts for the block."""
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    if address.startswith(("ray://", "http")):
        raise ValueError(f"--ray needs the head's HOST:PORT, or auto, and must be run on a node; got {address}")
    with ExitStack() as undo:
        undo.enter_context(_environment(ON_LOOPBACK if address == "local" else {}))
        ray = require("ray", "ray")  # which reads the environment as it is imported
        context = require("ray.data", "ray").DataContext.get_current()
        context.enable_progress_bars = False
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        own = {"include_dashboard": False} if address == "local" else {}
        undo.callback(ray.shutdown)
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **own)
        except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
            raise OSError(f"Ray cannot be reached at {address}: {error}") from error
        yield


def _devices_or_reason(wanted: str | None) -> list[DeviceInfo] | str:
    try:
        return usable_devices(wanted)
    except DeviceError as error:
        return str(error)


def _survey(ray: Any, wanted: str | None) -> list[tuple[dict[str, Any], DeviceInfo]]:
    """Each node's devices. Software drivers count only if the cluster has nothing else."""
    nodes = [node for node in ray.nodes() if node["Alive"]]
    ask = ray.remote(num_cpus=0, max_calls=1)(_devices_or_reason)
    pinned = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
    asked = [ask.options(scheduling_strategy=pinned(node["NodeID"], soft=False)).remote(wanted) for node in nodes]
    answers = list(zip(nodes, ray.get(asked), strict=True))
    found = [(node, info) for node, answer in answers if isinstance(answer, list) for info in answer]
    if not found:
        raise DeviceError("no node has a device: " + "; ".join(f"{n['NodeManagerHostname']}: {a}" for n, a in answers))
    return [(node, info) for node, info in found if not info.is_software] or found


@contextmanager
def workers(device: str | None = None, report: Callable[[str], object] | None = None) -> Iterator[dict[str, Any]]:
    """Arguments for `map_batches` that start one worker for each device of the cluster, on that device's node.

    `device` may name a back end. `report` is called with a line for each device.
    """
    ray, data = require("ray", "ray"), require("ray.data", "ray")
    if not ray.is_initialized():
        ray.init()
    places = _survey(ray, device)
    for node, info in places:
        if report:
            report(f"{node['NodeManagerHostname']}: {info}")
    group = ray.util.placement_group(
        [{"memory": _RESERVED}] * len(places), bundle_label_selector=[{NODE: node["NodeID"]} for node, _ in places]
    )
    strategy = ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(group)
    pool = data.ActorPoolStrategy(size=len(places))
    try:
        with warnings.catch_warnings():
            # Ray Data has no other way yet to put so many workers on one node and so many on another.
            warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
            yield {"compute": pool, "scheduling_strategy": strategy, "num_cpus": 0, "memory": _RESERVED}
    finally:
        ray.util.remove_placement_group(group)

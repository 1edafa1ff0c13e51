"""Connects to a Ray cluster, and finds its devices."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from gcompute.apps.batch.claims import usable_devices
from gcompute.backends.info import DeviceInfo
from gcompute.core import DeviceError
from gcompute.core.errors import require

Node = dict[str, Any]  # as `ray.nodes` describes it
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
def connected(address: str) -> Iterator[None]:
    """With no address here or in RAY_ADDRESS, it starts a Ray that lasts for the block."""
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    if address.startswith(("ray://", "http")):
        raise ValueError(f"--ray needs the head's HOST:PORT, or auto, and must be run on a node; got {address}")
    with ExitStack() as undo:
        if address == "local":
            undo.callback(os.environ.update, {name: os.environ[name] for name in ON_LOOPBACK if name in os.environ})
            for name, value in ON_LOOPBACK.items():
                os.environ[name] = value
                undo.callback(os.environ.pop, name)
        ray = require("ray", "ray")  # which reads the environment as it is imported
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


def on_node(node: Node) -> Any:
    """A scheduling strategy. Unlike a label or a placement group, it fails rather than waits if the node is lost."""
    return require("ray.util.scheduling_strategies", "ray").NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)


def cluster_devices(wanted: str | None) -> list[tuple[Node, DeviceInfo]]:
    """Each node's devices. Software drivers count only if the cluster has nothing else."""
    ray = require("ray", "ray")
    nodes = [node for node in ray.nodes() if node["Alive"]]
    ask = ray.remote(num_cpus=0, max_calls=1)(_devices_or_reason)
    asked = [ask.options(scheduling_strategy=on_node(node)).remote(wanted) for node in nodes]
    try:
        answers = list(zip(nodes, ray.get(asked), strict=True))
    except ray.exceptions.RayError as error:
        raise DeviceError(f"Ray cannot list the nodes' devices: {error}") from error
    found = [(node, info) for node, answer in answers if isinstance(answer, list) for info in answer]
    if not found:
        raise DeviceError("no node has a device: " + "; ".join(f"{n['NodeManagerHostname']}: {a}" for n, a in answers))
    return [(node, info) for node, info in found if not info.is_software] or found

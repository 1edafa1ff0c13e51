"""Two Ray nodes on this machine. It prints their address, then does what each line of its input says."""

import sys

import ray.cluster_utils  # isort: skip  (which brings psutil)
import psutil

quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000, "health_check_failure_threshold": 3}
cluster = ray.cluster_utils.Cluster(True, head_node_args={"include_dashboard": False, "_system_config": quick})
second = cluster.add_node()
print(cluster.address, flush=True)
for line in sys.stdin:
    if line.strip() == "kill a worker":
        started = psutil.Process().children(recursive=True)
        next(child for child in started if "".join(child.cmdline()).startswith("ray::_Actor")).kill()
    elif line.strip() == "kill a node":
        cluster.remove_node(second, allow_graceful=False)
    print("done", flush=True)
cluster.shutdown()

"""Runs a Ray cluster on loopback until its input closes, and prints its address. The tests set LOOPBACK_ONLY."""

import sys

# The second keeps Ray from finding this machine's address by a socket to a public DNS server.
LOOPBACK_ONLY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}

if __name__ == "__main__":
    import ray
    from ray._private.node import Node

    # Even with the dashboard and usage statistics off, this process would ask the clouds' metadata addresses.
    assert callable(Node.start_api_server)
    Node.start_api_server = lambda *_, **__: None
    cluster = ray.init(
        "local",
        num_cpus=2,
        num_gpus=1,
        include_dashboard=False,
        object_store_memory=100 << 20,
        _node_ip_address="127.0.0.1",
        _temp_dir=sys.argv[1],
        _system_config={"enable_metrics_collection": False},
    )
    print(cluster.address_info["gcs_address"], flush=True)
    sys.stdin.read()
    ray.shutdown()

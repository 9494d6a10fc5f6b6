"""This machine's pool, or a cluster's."""

from typing import Any

from wattsmith.core.extras import extra
from wattsmith.trials.pool.base import Cluster, DeviceFilter, LocalPool, Note, Pool, W


def pool_of(worker: W, cluster: Cluster | None, wanted: DeviceFilter, say: Note, note: Note) -> Pool[W, Any]:
    """Each handle's `info` is what `worker.open` returned."""
    if cluster is None:
        return LocalPool(worker, note)
    with extra("cluster"):
        from wattsmith.trials.pool.dask_pool import DaskPool
    return DaskPool(worker, cluster, wanted, say, note)

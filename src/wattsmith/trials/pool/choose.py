"""This machine's pool, or a cluster's."""

from wattsmith.core.extras import extra
from wattsmith.trials.pool.base import Cluster, F, Here, Note, Pool, Station, Wanted


def pool_of(station: Station[F], cluster: Cluster | None, wanted: Wanted, say: Note, note: Note) -> Pool[F]:
    if cluster is None:
        return Here(station, note)
    with extra("cluster"):
        from wattsmith.trials.pool.remote import Remote
    return Remote(station, cluster, wanted, say, note)

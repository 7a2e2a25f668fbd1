"""Whether a worker that stops leaves another to speak for the cluster."""

from itertools import count

import pytest

from streamhmm.cluster import leases
from streamhmm.cluster.leases import Leases, LeaseTable, Member

READS_IN_A_LEASE = 2 * leases._MISSED_BEATS


@pytest.mark.parametrize("has_survivor", [True, False])
async def test_a_dead_workers_will_is_waited_out_only_for_a_survivor(monkeypatch, has_survivor):
    reads = count()

    async def read(*_):
        done = next(reads)
        has_lapsed = has_survivor and done > READS_IN_A_LEASE
        workers = {} if has_lapsed else {"dead": Member(7, [], has_will=True)}
        if has_survivor:  # which takes the will two beats after it drops the dead one
            workers["alive"] = Member(done // 2, [], has_will=done > READS_IN_A_LEASE + 4)
        return LeaseTable(1, workers=workers), done

    monkeypatch.setattr(leases, "_read", read)
    monkeypatch.setattr(leases, "BEAT_SECONDS", 0)
    assert await Leases().has_successor(None, None) == has_survivor
    assert has_survivor or next(reads) < READS_IN_A_LEASE

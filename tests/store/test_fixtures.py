"""A store written by an earlier release opens whole, and its streams go on."""

import shutil

import numpy as np
import pytest

from streamhmm.store.database import FILE_NAME, FORMAT_VERSION
from tests.fixtures.make_store import JOURNALLED, VALUES, end, moment, opened, reading, take
from tests.support.engines import joined_path, payloads
from tests.support.needs import ROOT
from tests.support.traffic import TRUTH, offline_path


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
async def test_it_goes_on_with_the_right_values(tmp_path, version):
    shutil.copy(ROOT / f"tests/fixtures/store-v{version}.db", tmp_path / FILE_NAME)
    async with opened(tmp_path) as (runner, journal):
        sent, setup = runner.unconfirmed, runner.engine.setup
        assert "s/+" in journal.recall("subscriptions", [])
        now = moment(JOURNALLED - 1)
        redelivered = [reading(n, packet_id=n + 1, duplicate=True) for n in range(2, JOURNALLED)]
        assert await take(runner, now, *redelivered) == []
        sent += await take(runner, now, reading(5, "gone"))
        for n in range(JOURNALLED, len(VALUES)):
            sent += await take(runner, now := moment(n), reading(n, packet_id=n + 1))
        sent += await take(runner, now, *map(end, setup.decoders))
        assert payloads(await take(runner, now, reading(3)), "estimate", decoder="counted") == []

    def probabilities(result):
        return list(result["probabilities"].values())

    filtered = TRUTH.filter(VALUES)
    changes = np.flatnonzero(np.diff(filtered.argmax(axis=1), prepend=-1)).tolist()
    for decoder in ("plain", "ticking", "timed", "counted", "lagged"):
        assert joined_path(payloads(sent, "path", "1", decoder)) == {1: offline_path(VALUES)}
        assert [each["step"] for each in payloads(sent, "state", "1", decoder)] == changes
        last = payloads(sent, "estimate", "1", decoder)[-1]
        assert probabilities(last) == pytest.approx(filtered[-1], rel=1e-12)
        assert last["log_likelihood"] == pytest.approx(TRUTH.log_likelihood(VALUES), rel=1e-12)
        assert joined_path(payloads(sent, "path", "gone", decoder))[1] == offline_path(VALUES[:1])
        again = payloads(sent, "estimate", "gone", decoder)[0]
        assert (again["episode"], again["step"]) == (2, 0)
    smoothed = payloads(sent, "estimate", "1", "lagged")[0]["smoothed"]
    assert probabilities(smoothed) == pytest.approx(TRUTH.smooth(VALUES[: JOURNALLED + 1])[-7])

"""Repeats on brokers whose packet ids cannot be trusted, and the stored record of them."""

import random
import struct
from zlib import crc32

import msgspec
import pytest

from streamhmm.migrations import format_1
from streamhmm.mqtt import Redeliveries
from streamhmm.protocol.messages import Incoming


def sent(values, first=1, resent=False, topic="s"):
    return [
        Incoming(topic, b"%d" % value, False, resent, first + n) for n, value in enumerate(values)
    ]


def after(*batches):
    """A new session that has taken these, and has been connected again."""
    redeliveries = Redeliveries()
    redeliveries.connected(session_present=False)
    for batch in batches:
        assert redeliveries.sift(batch) == batch
    redeliveries.connected(session_present=True)
    return Redeliveries.load(redeliveries.dump())


def values(messages):
    return [int(message.payload) for message in messages]


@pytest.mark.parametrize("cut", [4, 10, 15])
def test_renumbered_repeats_are_known_in_any_batches(cut):
    redeliveries, again = after(sent(range(30))), sent(range(20, 35), resent=True)
    kept = redeliveries.sift(again[:cut])
    kept += Redeliveries.load(redeliveries.dump()).sift(again[cut:])
    assert values(kept) == list(range(30, 35))


@pytest.mark.parametrize(
    ("taken", "resent"),
    [
        ([0] * 10, [0] * 10),
        ([5, 0], [0]),  # too few to know the sensor by
        ([0, 0, *range(9, 0, -1)], [1]),  # which has said the same twice
        (list(range(10)) * 3, list(range(10))),
        (list(range(30)), [12]),  # not the last that we took
        ([0] * 30 + [1, 0], [1, 0]),
    ],
)
def test_in_doubt_a_reading_is_kept(taken, resent):
    assert values(after(sent(taken)).sift(sent(resent, resent=True))) == resent


def test_steady_sensors_in_turn_are_kept_though_one_has_just_changed():
    def round_of(first, number, resent=False):
        return [
            Incoming(f"s/{n}", b"%d" % (n or first), False, resent, number + n) for n in range(10)
        ]

    redeliveries = after(*(round_of(0, 1 + 10 * n) for n in range(20)), round_of(400, 201))
    assert len(redeliveries.sift(round_of(400, 1, resent=True))) == 10


def test_many_changes_show_a_repeat_from_a_sensor_that_also_says_the_same():
    taken = [0, 0, *random.Random(0).choices(range(1000), k=20)]
    assert values(after(sent(taken)).sift(sent([*taken[-10:], 7], resent=True))) == [7]


def test_unflagged_repeats_keep_their_ids_among_new_messages():
    redeliveries = after(sent(range(30), first=500))
    again, new = sent(range(25, 30), first=525), sent([27, 31], first=9000)
    assert values(redeliveries.sift([new[0], *again[:2], new[1], *again[2:]])) == [27, 31]
    assert (redeliveries.dropped, redeliveries.rollbacks) == (0, 0)


def test_a_message_that_comes_both_at_once_and_from_the_queue_counts_once():
    live, queued = sent(range(40, 45), first=9000), sent(range(30, 40), first=9005)
    assert (
        after(sent(range(30), first=500)).sift(live + queued + sent(range(40, 45), 9000))
        == live + queued
    )


def test_the_head_of_the_queue_can_come_twice_under_two_ids():
    redeliveries = after(sent(range(30), first=500))
    assert values(redeliveries.sift(sent([30, 30, 31, 31], first=9000))) == [30, 31, 31]


def test_a_repeat_is_known_behind_any_number_of_newer_messages_in_bounded_space():
    redeliveries = after(sent([0]), sent(range(1, 31)))
    for lap in range(3):
        assert (
            len(redeliveries.sift(sent(range(lap * 10**5, lap * 10**5 + 60_000), 100, topic="t")))
            == 60_000
        )
    kept = redeliveries.sift(sent(range(28, 33), first=28, resent=True))
    assert values(kept) == [31, 32] and len(redeliveries.dump()) < 500_000


@pytest.mark.parametrize("in_flight", [0, 1])
def test_only_a_reading_that_was_passed_over_is_late_in_a_later_connection(in_flight):
    redeliveries = after(sent(range(30)))
    redeliveries.sift(sent([31], first=31 + in_flight))
    redeliveries.connected(session_present=True)
    (resent,) = redeliveries.sift(sent([30], first=32 - in_flight, resent=True))
    assert resent.late == bool(in_flight)


def test_a_counter_that_once_looked_like_none_is_trusted_again():
    redeliveries = after(sent([0] * 20))
    for first in (1, 21, 41):
        assert len(redeliveries.sift(sent([0] * 20, first))) == 20
        redeliveries.connected(session_present=True)
    assert redeliveries.sift(sent([0] * 5, first=56, resent=True)) == []


def test_a_gap_at_the_start_of_a_connection_is_no_loss_and_hides_no_later_one():
    redeliveries = after(sent([0] * 20))
    redeliveries.sift(sent([0] * 20, first=31))
    assert redeliveries.dropped == 0
    redeliveries.sift(sent([0], first=58))
    redeliveries.connected(session_present=True)
    assert redeliveries.sift(sent([0], first=58, resent=True)) == []
    assert redeliveries.dropped == 7


def test_a_gap_that_is_filled_at_once_is_no_loss():
    redeliveries, batch = Redeliveries(), sent(range(20))
    batch[15], batch[16] = batch[16], batch[15]
    assert not any(message.late for message in redeliveries.sift(batch))
    assert redeliveries.dropped == 0


@pytest.mark.parametrize("gap", [5, 40_000])
def test_a_gap_after_repeats_is_counted_in_any_lap(gap):
    redeliveries = after(sent(range(65_535)), sent(range(100)))
    redeliveries.sift(sent(range(98, 100), 99, resent=True) + sent([1], first=101 + gap))
    assert (redeliveries.dropped, redeliveries.rollbacks) == (gap, 0)


def test_the_first_format_is_read_whole():
    checksum = crc32(b"0", crc32(b"s", 1))
    dumped = struct.pack("<HHHQ?Q3I", 70, 3, 32767, 69, False, 12, *[checksum] * 3)
    redeliveries = Redeliveries.load(format_1.packet_ids(dumped))
    redeliveries.connected(session_present=True)
    assert len(redeliveries.sift(sent([0] * 4, first=68, resent=True))) == 1
    assert redeliveries.dropped == 12


def test_a_damaged_record_is_refused_or_harmless():
    dumped, chance = after(sent(range(30))).dump(), random.Random(0)
    for length in range(len(dumped)):
        with pytest.raises(msgspec.DecodeError):
            Redeliveries.load(dumped[:length])
    for _ in range(2000):
        damaged = bytearray(dumped)
        damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        try:
            redeliveries = Redeliveries.load(bytes(damaged))
        except msgspec.DecodeError:
            continue
        assert values(redeliveries.sift(sent([29, 77], resent=True)))[-1] == 77

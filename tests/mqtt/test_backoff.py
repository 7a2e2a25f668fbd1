from streamhmm.mqtt import Backoff


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def test_an_outage_grows_the_delay_up_to_a_cap():
    backoff = Backoff()
    delays = [backoff.delay() for _ in range(5000)]
    assert delays[0] < 0.2 and 15 < min(delays[20:]) < max(delays) <= 30
    assert not backoff.is_dropped_often


def test_restarts_in_a_row_are_met_quickly():
    backoff = Backoff(Clock())
    for _ in range(10):
        backoff.connected()
        assert max(backoff.delay() for _ in range(5)) < 1
    assert not backoff.is_dropped_often


def test_two_clients_with_one_id_slow_down_until_one_is_alone():
    clock = Clock()
    pair = [Backoff(clock), Backoff(clock)]
    pair[0].connected()
    delays = []
    for turn in range(100):
        pair[(turn + 1) % 2].connected()
        delays.append(pair[turn % 2].delay())
        clock.now += delays[-1]
    assert min(delays[20:]) > 15 and all(each.is_dropped_often for each in pair)
    clock.now += 31
    assert pair[0].delay() < 0.2 and not pair[0].is_dropped_often

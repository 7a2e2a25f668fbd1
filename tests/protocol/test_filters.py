import random
from itertools import combinations, product

import pytest
from paho.mqtt.client import topic_matches_sub

from streamhmm.errors import InputError
from streamhmm.protocol.filters import check_filter, cover, matches, overlap


def spelled(words, longest):
    every = (product(words, repeat=length) for length in range(1, longest + 1))
    return [text for group in every for levels in group if (text := "/".join(levels))]


TOPICS = spelled(["a", "$s", "", "z"], 4)
FILTERS = [*spelled(["a", "$s", "", "+"], 3), "#"]
FILTERS += [f"{stem}/#" for stem in spelled(["a", "$s", "+"], 2)]
MATCHED = {each: {topic for topic in TOPICS if topic_matches_sub(each, topic)} for each in FILTERS}


def test_matching_agrees_with_paho():
    for each in FILTERS:
        check_filter(each)
        assert {topic for topic in TOPICS if matches(each, topic)} == MATCHED[each]


def test_filters_overlap_when_they_share_a_topic():
    for first, second in product(FILTERS, repeat=2):
        assert overlap(first, second) == bool(MATCHED[first] & MATCHED[second]), (first, second)


def test_a_cover_delivers_every_wanted_topic_once():
    chance = random.Random(0)
    for _ in range(300):
        wanted = chance.sample(FILTERS, 5)
        covering = cover(wanted)
        assert not any(overlap(*pair) for pair in combinations(covering, 2))
        for topic in set().union(*(MATCHED[each] for each in wanted)):
            assert sum(matches(each, topic) for each in covering) == 1


@pytest.mark.parametrize(
    ("wanted", "covering"),
    [
        (["s/1", "s/#"], ["s/#"]),
        (["b", "a", "a"], ["a", "b"]),
        (["a/+/c", "a/b/+", "a/x/y"], ["a/+/+"]),
        (["a", "a/#"], ["a/#"]),
        (["#", "$SYS/load"], ["#", "$SYS/load"]),
    ],
)
def test_a_cover_is_no_wider_than_it_must_be(wanted, covering):
    assert cover(wanted) == covering


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("", "empty"),
        ("a/b+", "whole level"),
        ("a/#/b", "last level"),
        ("#/#", "last level"),
        ("a#", "last level"),
        ("a\0", "control character"),
        ("a\ud800", "forbids"),
        ("$share/group/a", "shared subscription"),
        ("é" * 40000, "longer"),
    ],
    ids=range(9),
)
def test_a_bad_filter_is_refused_with_its_cause(given, cause):
    with pytest.raises(InputError, match=cause):
        check_filter(given)

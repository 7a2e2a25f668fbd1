"""What a stream holds is stored by name, and checked on its way back."""

import random
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack

from streamhmm.outputs.results import Observer
from tests.support.engines import ABB, M, Rig

HEAD = 'states = ["s0", "s1"]\ntransitions = [[0.9, 0.1], [0.2, 0.8]]\n'
FAMILIES = {
    "number": 'family = "gaussian"\nmean = [0, 2e8]\nstd = [1e8, 1e8]',
    "switch": 'family = "bernoulli"\nprobability = [0.3, 0.6]',
    "count": 'family = "poisson"\nrate = [1, 5]',
    "words": 'family = "categorical"\nsymbols = ["on", "dim", "off"]\n'
    "probabilities = [[0.2, 0.3, 0.5], [0.5, 0.4, 0.1]]",
    "other words": 'family = "categorical"\nsymbols = ["dim", "on"]\n'
    "probabilities = [[0.4, 0.6], [0.7, 0.3]]",
    "scores": 'family = "classifier"',
}
READINGS = {
    "number": [2e8, -3.5, 1.0],
    "switch": [0.0, 1.0],
    "count": [0.0, 7.0],
    "words": ["on", "dim", "off"],
    "other words": ["on", "dim"],
    "scores": [{"s0": 0.2, "s1": 0.7}],
}


def parts(inputs, tick="10s", more=""):
    """A config and a model for inputs of these kinds, in this order."""
    config = f'[decoders.d]\nmodel = "m"\ntick = "{tick}"\n' + "".join(
        f'inputs.{name} = {{ topic = "{name}/{{stream}}", field = "v", hold = "forever"{more} }}\n'
        for name in inputs
    )
    return config, HEAD + "".join(f"[emissions.{n}]\n{FAMILIES[k]}\n" for n, k in inputs.items())


class LastStep(Observer):
    def stepped(self, decoder, steps, filtered):
        row, fields = steps.values[-1].tolist(), decoder.plan.fields.items()
        self.readings = {name: f.input.decode(row[f.columns]) for name, f in fields}


def next_step(rig):
    rig.engine.results.observers = [last := LastStep()]
    rig.wait(rig.time + 30)
    assert rig.got("errors") == []
    return last.readings


@pytest.mark.parametrize("order", list(permutations(["power", "door", "lamp"])))
def test_swapping_a_model_s_tables_changes_nothing(order):
    kinds, sent = {"power": "number", "door": "switch", "lamp": "words"}, [2e8, "ON", "dim"]
    steady, swapped = Rig(*parts(kinds)), Rig(*parts(kinds))
    for rig in (steady, swapped):
        for name, reading in zip(kinds, sent, strict=True):
            rig.send({"v": reading}, topic=f"{name}/1", at=1)
        rig.wait(15)
    for _ in range(2):
        swapped.restart().reload(*parts({name: kinds[name] for name in order}))
    assert next_step(swapped) == next_step(steady) == {"power": 2e8, "door": 1, "lamp": "dim"}
    assert swapped.beliefs() == steady.beliefs()


def test_a_held_value_that_its_input_no_longer_takes_is_dropped():
    rig = Rig(*parts({"x": "number"})).send({"v": 2e8}, topic="x/1", at=1)
    assert next_step(rig.reload(*parts({"x": "switch"})).restart()) == {"x": None}


def test_so_is_one_outside_a_new_valid_range_or_a_shorter_hold():
    config, model = parts({"x": "number"})
    for changed in (
        config.replace(" }", ", valid_range = [0, 9] }"),
        config.replace("forever", "5s"),
    ):
        rig = Rig(config, model).send({"v": 2e8}, topic="x/1", at=1)
        assert next_step(rig.reload(changed, model)) == {"x": None}


@pytest.mark.parametrize(("tick", "times"), [("5s", [15, 20, 25, 30, 35, 40]), ("20s", [20, 40])])
def test_held_values_stay_when_the_tick_changes(tick, times):
    rig = Rig(*parts({"x": "switch"})).send({"v": "ON"}, topic="x/1", retain=True, at=1).wait(12)
    rig.reload(*parts({"x": "switch"}, tick)).send({"v": "ON"}, topic="x/1", retain=True)
    assert next_step(rig) == {"x": 1}
    assert rig.times() == [10, *times]


def test_a_count_of_readings_is_never_taken_for_a_reading():
    rig = Rig(*parts({"x": "count"}, more=', aggregate = "count"')).send({"v": 7}, topic="x/1")
    assert next_step(rig.reload(*parts({"x": "count"}))) == {"x": None}


def test_a_mean_of_counts_survives_a_restart():
    made = parts({"x": "count"}, more=', aggregate = "mean"')
    rigs = [Rig(*made).send({"v": 1}, {"v": 2}, topic="x/1", at=1) for _ in range(2)]
    assert rigs[0].restart().wait(10).beliefs() == rigs[1].wait(10).beliefs() != [0.5]


def as_reading(kind, reading):
    """What an input of this kind makes of a reading from a message, or None."""
    rig = Rig(*parts({"x": kind})).send({"v": reading}, topic="x/1")
    return None if rig.got("errors") else next_step(rig)["x"]


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.integers(), st.sampled_from(["", ', time_field = "t"']))
def test_reordered_retyped_added_and_removed_inputs_across_restarts(seed, more):
    chance, kinds, held = random.Random(seed), {"a": "number"}, {"a": 2e8}
    rig = Rig(*parts(kinds, more=more)).send({"v": 2e8}, topic="a/1")
    for _ in range(6):
        name = chance.choice(list(kinds))
        held[name] = chance.choice(READINGS[kinds[name]])
        rig.send({"v": held[name]}, topic=f"{name}/1", at=rig.time + 1)
        rig.wait(rig.time + chance.choice([0, 3, 10]))  # so it is waiting, gathered or held
        names = chance.sample("abcd", chance.randint(1, 4))
        kinds = {
            n: chance.choice([kinds.get(n, "number"), chance.choice([*FAMILIES])]) for n in names
        }
        for change in chance.sample([Rig.restart, lambda r: r.reload(*parts(kinds, more=more))], 2):  # noqa: B023
            change(rig)
        held = {name: as_reading(kind, held.get(name)) for name, kind in kinds.items()}
        assert next_step(rig.restart()) == held
    assert list(rig.end().path()) == [1]


def test_repeats_are_still_known_when_the_inputs_are_reordered():
    def made(*names):
        config, model = parts(dict.fromkeys(names, "count"), more=', id_field = "n"')
        for name in names:
            config = config.replace(f'"{name}/{{stream}}", field = "v"', f'"s/1", field = "{name}"')
        return config, model

    sent = [{"a": 1, "b": n, "n": n} for n in (2, 3, 4)]
    rig = Rig(*made("a", "b")).send(*sent).reload(*made("b", "a")).send(*sent)
    assert rig.engine.results.counts["d", "duplicates"] == 3


DAMAGE = {
    "a pointer to no state": {"pointers": np.array([0, 0, 9, 0], "<u2").tobytes()},
    "too few pointers": {"pointers": bytes(2)},
    "more undecided steps than steps": {"next_step": 1},
    "too many scores": {"scores": [0.0] * 50},
    "scores that are no numbers": {"scores": [float("nan")] * 2},
    "other states": {"states": {"s0": 1, "s9": 1}},
    "too few beliefs": {"belief": {"mantissas": [1.0], "exponents": [0.0]}},
    "no belief": {"belief": {"mantissas": [0.0, 0.0], "exponents": [0.0, 0.0]}},
    "another type": {"next_step": "two"},
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_record_that_would_mislead_a_kernel_costs_only_its_stream(damage):
    rig = Rig().send("a", "b").send("a", "b", topic="s/2")
    rig.checkpoint()
    stored = msgpack.decode((record := rig.shelf.records["d", "1"]).data)
    stored["trellis"] |= DAMAGE[damage]
    rig.shelf.records["d", "1"] = record._replace(data=msgpack.encode(stored))
    rig.restart().send("a").send("b", topic="s/2").restart().end().end("2")
    (error,) = rig.got("errors")
    assert "stored state was dropped" in error["reason"]
    assert (rig.beliefs()[2:], rig.beliefs("2")) == (ABB[:1], ABB)


def test_a_record_holds_names_and_no_padding():
    rig = Rig(*parts({"lamp": "words"})).send({"v": "dim"}, topic="lamp/1")
    (record,) = rig.engine.changes()
    stored = msgpack.decode(record.data)
    assert stored["input"]["held"]["lamp"]["value"] == "dim"
    assert stored["trellis"]["states"] == {"s0": 1, "s1": 1}
    assert len(stored["trellis"]["belief"]["mantissas"]) == len(stored["trellis"]["scores"]) == 2


def test_an_observer_that_fails_costs_no_result():
    class Broken(Observer):
        stepped = decided = reported = None

    rig = Rig()
    rig.engine.results.observers.append(Broken())
    assert rig.send("a", "z", "b", "b").end().beliefs() == ABB
    assert (rig.path(), len(rig.engine.results.failures)) == ({1: ["s1"] * 3}, 5)


def test_a_batch_that_fails_costs_only_itself(monkeypatch):
    rig = Rig(model=M).send("a")
    with monkeypatch.context() as patch:
        patch.setattr(rig.engine.setup.decoders["d"].model, "evidence", None)
        rig.send("a")
    assert rig.send("b", "b").beliefs() == ABB
    assert [error["kind"] for error in rig.got("errors")] == ["internal"]

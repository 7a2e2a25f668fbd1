"""`Model` and `Decoder` against the fastest other library for each piece of work."""

from functools import partial

import numpy as np
from numpy.testing import assert_allclose

from benchmarks.harness import Row, fastest
from benchmarks.peers import libraries
from streamhmm import Decoder, Model

SIZES = [2, 3, 5, 8, 11, 17, 32, 77, 128, 512]
BOTH = ("forward", "viterbi")


def transitions_of(shape, states, random):
    ahead = np.arange(states) - np.arange(states)[:, None]
    allowed = {
        "dense": True,
        "left-to-right": ahead >= 0,
        "cyclic": ahead % states <= 1,
        "banded": abs(ahead) <= 5,
    }[shape]
    weights = allowed * (random.uniform(0.2, 1, (states, states)) + 2 * np.eye(states))
    return weights / weights.sum(axis=1, keepdims=True)


def case(family, states, shape="dense"):
    random = np.random.default_rng(states)
    initial, transitions = random.dirichlet(np.ones(states)), transitions_of(shape, states, random)
    if family == "categorical":
        model = Model.categorical(initial, transitions, random.dirichlet(np.ones(16), states))
    else:
        model = Model.gaussian(
            initial, transitions, random.normal(0, 2, states), random.uniform(1, 2, states)
        )
    steps = int(np.clip(10_000_000 // states**2, 200, 100_000))
    return model, model.sample(steps, random).observations


def assert_same(work, model, observations, ours, theirs):
    if work == "viterbi":  # libraries break ties their own way
        evidence = model.evidence(model.encode(observations))
        ours, theirs = (
            np.log([model.initial[path[0]], *model.transitions[path[:-1], path[1:]]]).sum()
            + evidence[np.arange(len(path)), path].sum()
            for path in (ours, theirs)
        )
    assert_allclose(ours, theirs, rtol=1e-8, atol=1e-6)


def compare(label, model, observations, target, works=BOTH, ours=None, more_peers=()):
    peers = {
        "hmmlearn": libraries.with_hmmlearn(model, observations, "scaling"),
        "hmmlearn (log)": libraries.with_hmmlearn(model, observations, "log"),
        "dynamax": libraries.with_dynamax(model, observations),
        **dict(more_peers),
    }
    del peers["hmmlearn (log)"]["viterbi"]  # the same code in both modes
    usual = {
        "forward": lambda: model.log_likelihood(observations),
        "viterbi": lambda: model.viterbi(observations).states,
        "smooth": lambda: model.smooth(observations),
    }
    ours = ours or (lambda: {work: usual[work]() for work in works})
    answers = ours()
    jobs = [
        (work, name, peer[work]) for work in works for name, peer in peers.items() if work in peer
    ]
    for work, _, job in jobs:
        assert_same(work, model, observations, answers[work], job())

    own, *others = fastest(ours, *(job for *_, job in jobs))
    timed = list(zip(others, jobs, strict=True))
    best = [
        min((seconds, name) for seconds, (each, name, _) in timed if each == work) for work in works
    ]
    names, scale = " + ".join(dict.fromkeys(name for _, name in best)), 1e9 / len(observations)
    return Row(label, own * scale, sum(seconds for seconds, _ in best) * scale, names, "ns", target)


def streamed(model, observations, at_once):
    decoder, pieces = Decoder(model), []
    for start in range(0, len(observations), at_once):
        decoder.update_many(observations[start : start + at_once])
        pieces += decoder.traceback()
    total = decoder.log_likelihood
    return {"forward": total, "viterbi": np.concatenate([p.states for p in pieces + decoder.end()])}


def single_updates(states):
    model, observations = case("gaussian", states)
    readings = observations[:5000].tolist()

    def ours():
        decoder = Decoder(model)
        for reading in readings:
            estimate = decoder.update(reading)
        return estimate.log_likelihood

    def peer():
        return libraries.numpy_steps(model, readings)

    assert_allclose(ours(), peer())
    costs = np.array(fastest(ours, peer)) * 1e6 / len(readings)
    return Row(f"`Decoder.update`, {states} states", *costs, "NumPy step", "µs", 3)


def never_merging():
    values = np.random.default_rng(0).normal(size=40_000)
    apart, mixed = (
        Model.gaussian(np.full(8, 1 / 8), transitions, np.arange(8), np.ones(8))
        for transitions in (np.eye(8), np.full((8, 8), 1 / 8))
    )
    costs = fastest(lambda: streamed(apart, values, 16), lambda: streamed(mixed, values, 16))
    label = "Survivors that never merge, traceback every 16"
    return Row(label, *(np.array(costs) * 1e9 / len(values)), "merging at once", "ns", 0.25)


def run():
    for family in ("categorical", "gaussian"):
        for states in SIZES:
            yield compare(f"Forward + Viterbi, {family}, {states} states", *case(family, states), 4)
    for shape in ("left-to-right", "cyclic"):
        for states in (3, 8, 19, 128):
            label = f"Forward + Viterbi, categorical, {states} {shape} states"
            yield compare(label, *case("categorical", states, shape), 4)
    banded = case("categorical", 1440, "banded")
    librosa = {"librosa": libraries.with_librosa(*banded)}
    yield compare("Forward + Viterbi, 1,440 banded states", *banded, 20, more_peers=librosa)

    for family, states in [
        ("categorical", 3),
        ("gaussian", 3),
        ("categorical", 8),
        ("gaussian", 32),
        ("categorical", 128),
        ("gaussian", 512),
    ]:
        model, observations = case(family, states)
        yield compare(f"`smooth`, {family}, {states} states", model, observations, 3, ["smooth"])
        label = f"`update_many` and traceback, {family}, {states} states"
        yield compare(
            label,
            model,
            observations,
            3,
            ours=partial(streamed, model, observations, len(observations)),
        )
    yield from map(single_updates, (3, 8, 32))
    yield never_merging()

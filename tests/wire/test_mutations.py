"""Valid inputs, damaged. Each parser accepts one or refuses it, and raises nothing else."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.wire.mutations import WORDS, mutate_document
from tests.wire.targets import TARGETS, is_accepted

INSERTS = st.binary(max_size=3) | st.sampled_from([*WORDS, *",:[]{}()\"'&=-"]).map(str.encode)


@pytest.fixture(scope="module")
def runner():
    with asyncio.Runner() as running:
        yield running


@pytest.mark.parametrize("name", TARGETS)
def test_the_seeds_are_valid(runner, name):
    for seed in TARGETS[name].seeds:
        runner.run(TARGETS[name].run(seed))


@pytest.mark.parametrize("name", TARGETS)
def test_damaged_bytes(runner, name):
    outcomes = set()

    @settings(max_examples=150)
    @given(st.sampled_from(TARGETS[name].seeds), st.data())
    def check(body, data):
        for _ in range(data.draw(st.integers(1, 3))):
            start = data.draw(st.integers(0, len(body)))
            body = body[:start] + data.draw(INSERTS) + body[start + data.draw(st.sampled_from([0, 1, 2, 4, 999])) :]
        outcomes.add(is_accepted(runner, name, body))

    check()
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    "name", ["msgpack", "json", "inference", "safetensors", "condition", "selection", "functions", "keys"]
)
def test_well_formed_documents_with_odd_values(runner, name):
    outcomes = set()

    @settings(max_examples=300)
    @given(st.sampled_from(TARGETS[name].seeds), st.integers(1, 3), st.randoms(use_true_random=True))
    def check(body, changes, random):
        for _ in range(changes):
            body = mutate_document(name, body, random) or body
        outcomes.add(is_accepted(runner, name, body))

    check()
    assert outcomes == {True, False}

"""A quick run leaves out the same cases whatever else there is, and nothing that was asked for."""

import pytest

from tests import sampling
from tests.sampling import Tally
from tests.storage import test_damage
from tests.wire import test_mutations

PLAINLY = ("--import-mode=importlib", "--disable-plugin-autoload", "-Wignore")
SWEEP = """
import pytest

@pytest.mark.sweep
@pytest.mark.parametrize("case", {cases})
def test_sweep(case): ...

@pytest.mark.slow
def test_slow(): ...
"""


@pytest.fixture
def collected(pytester):
    """By the hooks of tests/conftest.py, but for those that set up this whole process."""
    pytester.makeconftest("from tests.conftest import pytest_addoption, pytest_collection_modifyitems")

    def collect(cases, *words):
        pytester.makepyfile(test_a=SWEEP.format(cases=cases))
        run = pytester.inline_run("--collect-only", *PLAINLY, *words)
        return {item.name for item in run.getcall("pytest_collection_finish").session.items}

    return collect


def test_other_cases_change_no_cases_fate(collected):
    among_few, among_many = collected(range(50)), collected(range(99, -1, -1))
    assert 0 < len(among_few) < 25
    assert among_many & {f"test_sweep[{case}]" for case in range(50)} == among_few
    assert "test_slow" not in among_few


@pytest.mark.parametrize(
    "words", [["-k", "test_"], ["test_a.py::test_sweep", "test_a.py::test_slow"], ["--whole-sweeps"]]
)
def test_what_is_asked_for_runs_whole(collected, words):
    assert len(collected(range(50), *words)) == 51


def test_every_sweep_has_a_case_in_the_sample(pytestconfig):
    assert not pytestconfig.stash[sampling.UNTRIED], "These have too few cases to be sampled. Remove their mark."


def test_a_sweep_with_no_case_in_the_sample_is_found(pytester):
    left_out = next(case for case in range(50) if not sampling.is_in_the_sample(f"test_sweep[{case}]"))
    pytester.makepyfile(test_a=SWEEP.format(cases=[left_out]))
    items, _ = pytester.inline_genitems(*PLAINLY)
    assert sampling.untried_sweeps(items) == {"test_a.py::test_sweep"}


def test_every_format_is_damaged_and_every_parser_gets_mutations():
    for test in test_damage.test_truncated_zeroed_and_flipped_copies, test_mutations.test_damaged_bytes:
        assert not {"sweep", "slow"} & {mark.name for mark in test.pytestmark}


@pytest.mark.parametrize(
    ("tally", "by_hand", "fails"),
    [
        (Tally(8, unchecked=2), False, False),
        (Tally(8, unchecked=3), False, True),
        (Tally(0), False, True),
        (Tally(8, unchecked=8), True, False),
        (Tally(50, unchecked=13), True, True),
    ],
)
def test_the_guard_against_empty_laws_holds_for_a_sample_of_any_size(tally, by_hand, fails):
    assert tally.is_too_empty(by_hand=by_hand) == fails

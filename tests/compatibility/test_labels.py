"""The breaks that labels brought are real, and their upgrade steps give what the release gave."""

import json

import pytest

from tests.compatibility import labelled
from tests.compatibility.breaks import WITH_LABELS
from tests.compatibility.record import RELEASES

RECORDED = json.loads((RELEASES / f"7b0b475{labelled.ENDING}").read_text())


@pytest.fixture(scope="module")
def printed():
    with labelled.shell() as printed:
        yield printed


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_LABELS)
def test_a_break_is_real_and_its_step_mends_it(name, printed):
    step = WITH_LABELS[name]
    assert step.shows not in RECORDED[step.written]
    assert step.shows in printed(step.written)
    assert printed(step.upgraded) == RECORDED[step.answer_of or step.written]

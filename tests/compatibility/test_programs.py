"""The programs in each release's docs still print what they did. interop/ runs those in other languages."""

import pytest

from tests.compatibility import breaks, programs
from tests.compatibility.record import COMMITS, read

RELEASED = [line for commit in COMMITS for line in read(commit) if "page" in line]
TODAYS = list(programs.in_the_docs())


@pytest.mark.slow
@pytest.mark.parametrize("program", programs.needing_only_python(RELEASED), ids=programs.name_of)
def test_a_released_program_prints_what_it_did(program, server, tmp_path):
    if program in TODAYS:
        pytest.skip("the docs still have it, and their test runs it")
    for step in breaks.IN_PROGRAMS.values():
        program = step.upgrade(program)
    programs.check(program, server, tmp_path)

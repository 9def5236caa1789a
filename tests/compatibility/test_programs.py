"""The programs in each release's docs still print what they did. interop/ runs those in other languages."""

import pytest

from tests.compatibility import breaks, programs
from tests.compatibility.record import COMMITS, read

RELEASED = [line for commit in COMMITS for line in read(commit) if "page" in line]
TODAYS = list(programs.in_the_docs())


def without_repeats(program):
    """A session without the calls of opserve that only print, where the docs' own test runs them on the same files."""
    (today,) = [each for each in TODAYS if programs.name_of(each) == programs.name_of(program)] or [{"code": ""}]
    current, examples = programs.examples_in(today["code"]), programs.examples_in(program["code"])
    printing = [(command, shown) for command, shown in examples if command.startswith("opserve ") and shown]
    if any(each not in current for each in examples if each not in printing):
        return program
    kept = [each for each in examples if each not in printing or each not in current]
    return program | {"code": "".join(f"$ {command}{shown}" for command, shown in kept)}


@pytest.mark.slow
@pytest.mark.parametrize("program", programs.needing_only_python(RELEASED), ids=programs.name_of)
def test_a_released_program_prints_what_it_did(program, server, tmp_path):
    if program in TODAYS:
        pytest.skip("the docs still have it, and their test runs it")
    for step in breaks.IN_PROGRAMS.values():
        program = step.upgrade(program)
    if program["language"] == "console":
        program = without_repeats(program)
    programs.check(program, server, tmp_path)

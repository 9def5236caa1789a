"""What a quick run leaves out, and the guard against laws that check too little."""

import zlib
from dataclasses import dataclass

import pytest

ONE_CASE_IN = 5
MOST_UNCHECKED = 0.25
FEWEST_TO_JUDGE = 50  # among cases that were picked by hand, which may all be of an op that refuses much

UNTRIED = pytest.StashKey[set[str]]()  # the sweeps that have no case in the sample


def is_picked_by_hand(config):
    """Whoever names tests means all of them."""
    return bool(config.option.keyword) or any("::" in each for each in config.args)


def is_in_the_sample(name):
    """It goes by the case's own name, so no other test or case can change it."""
    return zlib.crc32(name.encode()) % ONE_CASE_IN == 0


def is_quick(item):
    if item.get_closest_marker("slow"):
        return False
    return not item.get_closest_marker("sweep") or is_in_the_sample(item.name)


def untried_sweeps(items):
    def sweeps_among(cases):
        return {each.nodeid.partition("[")[0] for each in cases if each.get_closest_marker("sweep")}

    return sweeps_among(items) - sweeps_among(filter(is_quick, items))


@dataclass
class Tally:
    """How many of a law's cases told us something. One that is refused, empty or too ill-conditioned does not."""

    cases: int = 0
    unchecked: int = 0

    def note(self, *, checked):
        self.cases += 1
        self.unchecked += not checked

    def is_too_empty(self, *, by_hand):
        if by_hand and self.cases < FEWEST_TO_JUDGE:
            return False
        return not self.cases or self.unchecked > MOST_UNCHECKED * self.cases

"""The longest run of each group."""

from itertools import groupby

import numpy as np
import pytest

from harness.calls import outputs, tensor
from tests.api.test_expressions import ask


def longest(line, ids, group):
    is_in = (line != 0) & ~np.isnan(line) & (ids == group)
    return max((len(list(run)) for is_true, run in groupby(is_in) if is_true), default=0)


@pytest.mark.parametrize("size", [0, 1, 60, 70_000])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16])
def test_a_run_ends_where_its_group_does(client, size, dtype):
    values = [0, 1, 2] if dtype != np.float16 else [0, 1, np.nan]
    x = np.random.default_rng(size).choice(values, (size, 2), p=[0.1, 0.8, 0.1]).astype(dtype)
    ids = np.arange(size) // 23 % 4 - 1
    found = outputs(ask(client, "longest_run(x, ids, axis=0, groups=4)", x=tensor(x), ids=tensor(ids)))["y"]
    assert found.tolist() == [[longest(line, ids, group) for line in x.T] for group in range(4)]


def test_the_longest_dry_spell_of_each_year(client):
    days = np.arange("2019-12-29", "2020-01-07", dtype="datetime64[D]").astype(str).tolist()
    rain = tensor(np.float32([[1, 0, 0, 0, 0, 0, 2, 0, 0], [0] * 9]))
    rain |= {"dimensionNames": ["station", "time"], "coordinates": {"time": days}, "calendar": "standard"}
    text = "spells = longest_run(rain < 1, by='time.year'); "
    assert outputs(ask(client, text + "spells", rain=rain))["y"].tolist() == [[2, 3], [3, 6]]
    assert outputs(ask(client, text + "sel(spells, year=2020)", rain=rain))["y"].tolist() == [3, 6]

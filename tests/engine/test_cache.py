"""The cache of files' headers."""

import json
import tracemalloc

from service.core.sizes import GIB
from service.runtime.cache import MOST_ENTRIES, Cache


def fetch(cache, key, value=None):
    return cache.get(key, lambda: (value, 0), lambda: None)


def test_files_that_come_and_go_do_not_fill_it_and_one_in_use_stays():
    cache, sizes = Cache(lambda: GIB), []
    for version in range(3 * MOST_ENTRIES):
        assert fetch(cache, "in use", version) == 0
        fetch(cache, version, "first")
        sizes.append(cache.nbytes)
    assert sizes[-1] == sizes[MOST_ENTRIES]
    assert fetch(cache, 0, "again") == "again"


def test_small_headers_are_counted_at_no_less_than_they_take():
    cache = Cache(lambda: GIB)
    header = '{"about": {"order": "C"}, "tensor": {"dtype": "F64", "shape": [390, 350], "data_offsets": [0, 1092000]}}'
    tracemalloc.start()
    try:
        for version in range(500):
            fetch(cache, ("header", (f"/store/{version}", version, 2**40 + version)), json.loads(header))
        taken, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert taken <= cache.nbytes

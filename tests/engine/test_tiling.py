import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from service.core.regions import innermost_first, origin_of, shape_of
from service.engine.loops.tiling import Tiling, results_in, tile_shape
from service.engine.loops.tuning import Tuning

DOMAINS = st.lists(st.integers(1, 9), max_size=4).map(tuple)
C_ORDER = (1, 0)
LIMITS = st.integers(1, 200)


@given(st.data(), DOMAINS, st.booleans())
def test_tiles_cover_each_element_once_in_storage_order(data, domain, fortran):
    tile = tuple(data.draw(st.integers(1, size)) for size in domain)
    phase = data.draw(st.none() | st.tuples(*(st.integers(0, size - 1) for size in tile)))
    tiling, visits = Tiling(domain, tile, innermost_first(len(domain), fortran), phase), np.zeros(domain, int)
    for region in tiling:
        assert all(0 < size <= most for size, most in zip(shape_of(region), tile, strict=True))
        visits[region] += 1
    assert (visits == 1).all()

    origins = [origin_of(region) for region in tiling]
    assert len(origins) == tiling.count
    assert origins == sorted(origins, key=lambda origin: origin[::-1] if fortran else origin)
    for axis in range(len(domain)):
        assert (axis in tiling.cut_axes) == any(origin[axis] for origin in origins)


@given(st.data(), DOMAINS, LIMITS, LIMITS, st.none() | LIMITS)
def test_a_tile_is_whole_units_and_keeps_to_its_limits(data, domain, size, results, run):
    axes = tuple(axis for axis in range(len(domain)) if data.draw(st.booleans()))
    unit = tuple(data.draw(st.integers(1, 3)) for _ in domain)
    orders = tuple(data.draw(st.lists(st.permutations(range(len(domain))).map(tuple), min_size=1, max_size=3)))
    tile, least = tile_shape(domain, axes, orders, size, results, run, unit), tuple(map(min, unit, domain))
    for side, step, extent in zip(tile, unit, domain, strict=True):
        assert side == extent or (0 < side < extent and side % step == 0)
    assert math.prod(tile) <= max(size, math.prod(least))
    assert results_in(tile, axes) <= max(results, results_in(least, axes))


@given(st.data(), DOMAINS, st.sampled_from("CF"), LIMITS, LIMITS)
def test_tiles_with_no_run_follow_each_other_as_a_stream_does(data, domain, order, size, results):
    axes = tuple(axis for axis in range(len(domain)) if data.draw(st.booleans()))
    offsets = np.arange(math.prod(domain)).reshape(domain, order=order)
    stored = innermost_first(len(domain), order == "F")
    tiling = Tiling(domain, tile_shape(domain, axes, (stored,), size, results, None), stored)
    assert [offset for region in tiling for offset in offsets[region].ravel(order)] == list(range(offsets.size))


def test_a_tile_grows_along_the_reduced_axis_once_it_has_its_run():
    assert tile_shape((1000, 1000), (0,), (C_ORDER,), 1000, 1000, 10) == (100, 10)
    assert tile_shape((1000, 1000), (1,), (C_ORDER,), 1000, 1000, 10) == (1, 1000)


def test_a_matrix_and_a_transpose_get_a_square():
    assert tile_shape((1000, 1000), (0, 1), (C_ORDER, C_ORDER[::-1]), 400, 400, 1000) == (20, 20)


def test_an_empty_domain_has_no_tiles():
    assert list(Tiling((3, 0), tile_shape((3, 0), (), (C_ORDER,), 8, 8, None), C_ORDER)) == []


def test_tiles_are_made_as_they_are_needed():
    assert next(iter(Tiling((2**28, 2**28), (1, 1), C_ORDER))) == (slice(0, 1), slice(0, 1))


@given(st.integers(1, 2**24), st.integers(1, 256))
def test_a_block_is_the_greatest_power_of_two_that_fits(temporaries, per_element):
    size = Tuning(block_temporaries=temporaries).block_size(per_element)
    assert size.bit_count() == 1
    assert size == 1 or size * per_element <= temporaries
    assert temporaries < 2 * size * per_element

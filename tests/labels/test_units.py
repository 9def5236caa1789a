import pytest

from tests.labels.asking import ask, labelled, refusal


def in_units(a, b):
    return {"a": labelled([274.0, 275], a, lat=[0, 1]), "b": labelled([1.0, 2], b, lat=[0, 1])}


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("K", "degC"),
        ("kelvin", "degrees Celsius"),
        ("°F", "deg_C"),
        ("Pa", "hPa"),
        ("meters", "mm"),
        ("kg m-2 s-1", "mm/day"),
        ("m s**-1", "km/h"),
        ("1", "%"),
        ("kg kg-1", "g/kg"),
        ("K", "m"),
        ("days since 2000-01-01", "days since 1990-01-01"),
    ],
)
def test_units_that_differ_are_refused_by_name(a, b):
    found = refusal("a - b", **in_units(a, b))
    assert found.startswith("unit_mismatch")
    assert f"in {a!r} and another in {b!r}" in found


@pytest.mark.parametrize(
    "spellings",
    [
        ["K", "kelvin", "degK", "Kelvin", "degrees_K", "degree K"],
        ["degC", "C", "Celsius", "°C", "degree_Celsius", "deg C"],
        ["kg m-2 s-1", "kg/m2/s", "kg m**-2 s**-1", "kg.m^-2.s^-1", "kg/(m2 s)", "kg/m2 s", "kg s-1 m-2"],
        ["hPa", "mb", "millibars"],
        ["m/s", "meter second-1", "ms-1"],
        ["W m-2", "J/s/m2"],
        ["K/day", "degC d-1"],
        ["1", "kg/kg", "psu", None],
        ["days since 2000-01-01", "days since 2000-1-1 00:00:00"],
    ],
)
def test_other_spellings_and_unknown_units_pass(spellings):
    for other in spellings:
        assert ask("a - b", **in_units(spellings[0], other)).values.tolist() == [273, 273]


@pytest.mark.parametrize(
    "text",
    [
        "a + b",
        "a > b",
        "a == b",
        "a % b",
        "mean(a) - max(b[1:])",
        "maximum(a, b)",
        "clip(a, 0, b)",
        "where(a > 0, a, b)",
        "concat(a, b)",
        "stack(a * 1, a, b)",
        "euclidean(a, b)",
        "all_distances(a[None], b[None], metric='manhattan')",
        "isin(a, b)",
        "searchsorted(a, b)",
        "choose(a, b, condition='greater_than')",
        "match_condition_transform(a, b, condition='greater_than')",
    ],
)
def test_every_op_that_needs_one_unit_refuses_two(text):
    assert refusal(text, **in_units("K", "degC")).startswith("unit_mismatch")
    ask(text, **in_units("K", "kelvin"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a - 273 - b", [0, 0]),
        ("a - (b + 273)", [0, 0]),
        ("a - b * 1", [273, 273]),
        ("a * b", [274, 550]),
        ("where(b, a, 0)", [274, 275]),
        ("corr(a, b)", 1),
        ("weighted_mean(a, b)", 824 / 3),
    ],
)
def test_converted_inputs_and_ops_that_take_any_units_pass(text, expected):
    assert ask(text, **in_units("K", "degC")).values.tolist() == pytest.approx(expected)

"""Named parts, NumPy's words, and inputs that are numbers, text or lists."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.calls import outputs, post, refusal, tensor
from tests.api.test_expressions import A, B, ask, graph
from tests.storage.samples import assert_same

STATIONS = tensor(np.float32([1, 2, 3, 4])) | {
    "dimensionNames": ["station"],
    "coordinates": {"station": ["Oslo", "NaN", "a'); b = ('", "Bern"]},
}
MONTHS = tensor(np.arange(4)) | {
    "dimensionNames": ["time"],
    "coordinates": {"time": ["2019-12-01", "2020-01-01", "2020-02-01", "2021-01-01"]},
    "calendar": "standard",
}
PLACES = tensor(np.arange(4)) | {"dimensionNames": ["dim"], "coordinates": {"dim": [-5, 0, 5, 10]}}


def answer(client, *texts, **inputs):
    return outputs(ask(client, *texts, **inputs))["y"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("s = a @ a.T; arg_top_k(s[0], k=1)", np.int64([0])),
        ("\n  s = a + 1\r\n\n  t = s * 2;\n  -t\n", -(A + 1) * 2),
        ("s = a\n(s > 0) & (b > 0)", (A > 0) & (B > 0)),
        ("s = (a\n - b); t = s *\n 2\nt;", (A - B) * 2),
        ("a\n- b", A - B),
        ("a = a * 2; a = a + 1; a", A * 2 + 1),
        ("half = 0.5; unused = b; a * half", A / 2),
        ("n = size(a, 0); a[:, :n]", A[:, :2]),
        ("s = sum(a,\n axis=1, keepdims=True)\ns == s", np.ones((2, 1), bool)),
        ("sum(a, dim=(0, 1)) + sum(a, axis=None)", 2 * A.sum()),
        ("max(a / a, axis=0, skipna=True)", np.float32([1, 1, 1])),
        ("isnan(max(a / a, axis=0, skipna=False))", np.array([False, False, True])),
        ("concat(a, a, axis=1)", np.hstack([A, A])),
        ("repeat(a, 2, axis=0)", A.repeat(2, 0)),
        ("(a + 1).T[::-1].T", (A + 1).T[::-1].T),
        ("a * pi", A * np.pi),
        ("[-pi, inf]", np.array([-np.pi, np.inf])),
    ],
)
def test_the_short_forms(client, text, expected):
    assert_same(answer(client, text), np.asarray(expected))


def test_a_line_that_starts_with_a_sign_is_neither_joined_nor_parted(client):
    assert "ambiguous" in refusal(ask(client, "t = a\n  - b"), 422, "invalid_expression")["detail"]


@pytest.mark.parametrize(
    ("text", "inputs", "expected"),
    [
        ("top_k(a, k=k)", {"k": 2.0}, [4, 1.5]),
        ("reshape(b, newShape=[n, -1])[-m:, m]", {"n": 3, "m": 1.0}, [-6]),
        ("sum(a, axis=d, keepdims=keep)", {"d": 1, "keep": True}, [[-0.5], [-1.75]]),
        ("sum(a, condition={'mode': 'greater_than', 'value': t})", {"t": 1}, 5.5),
        ("sum(a, condition={'mode': 'less_than', 'value': t})", {"t": "Infinity"}, -2.25),
        ("sum(a, condition={'mode': 'less_than', 'value': inf})", {"inf": 0}, -2.25),
        ("sum(isin(b, [p, -q]))", {"p": 1, "q": 6}, 2),
        ("pi + b[0, pi]", {"pi": 2}, 5),
        ("b[0] * v", {"v": [1, 0.5, "Infinity"]}, [1, 1, np.inf]),
        ("gather(b[0], v)", {"v": [2, 0]}, [3, 1]),
        ("sel(t, dim=slice(-r, r))", {"t": PLACES, "r": 5}, [0, 1, 2]),
        ("sel(t, time=slice(first, last))", {"t": MONTHS, "first": "2020", "last": "2020-02"}, [1, 2]),
        ("sel(t, station=[s, 'Oslo'])", {"t": STATIONS, "s": "a'); b = ('"}, [3, 1]),
        ("sel(t, station=s) * isnan(s)", {"t": STATIONS, "s": "NaN"}, 2),
        ("s = 1; b[0, s]", {"s": "Oslo"}, 2),
    ],
)
def test_an_input_may_be_a_number_text_or_a_list(client, text, inputs, expected):
    assert answer(client, text, **inputs).tolist() == expected


@pytest.mark.parametrize(
    ("text", "place", "mend"),
    [
        ("s = a; t = sqrtt(s); t", 12, "sqrt"),
        ("s = cast(a, datatype='é;')[; s", 28, "does not parse"),
        ("é = a\n  é + ss", 13, "not an input"),
        ("s = s + 1; s", 5, "not an input"),
        ("s = a", 1, "'; s'"),
        ("a; b", 1, "name = value"),
        ("s = a\n - b\ns", 8, "brackets"),
        ("True = a; a", 1, "cannot be a name"),
        ("sum(a, axis=())", 8, "no axis"),
        ("sum(a, skipna=None)", 8, "True or False"),
        ("concat(a, a, axis=None)", 14, "flatten"),
        ("a + when", 5, "is text"),
        ("a[when]", 3, "integer"),
        ("a[:half]", 4, "0.5"),
        ("a[b]", 3, "gather"),
        ("top_k(a, k=half + 1)", 12, "not computed"),
        ("sum(a, dim=-when)", 12, "sign"),
        ("a * [when]", 5, "has text"),
    ],
)
def test_a_fault_gets_its_place_and_a_mend(client, text, place, mend):
    detail = refusal(ask(client, text, when="0:1", half=0.5), 422, "invalid_expression")["detail"]
    assert detail.startswith(f"Step 'y': At character {place},")
    assert mend in detail


@pytest.mark.parametrize(
    ("texts", "inputs", "code"),
    [
        (["s = a; s", "s"], {}, "invalid_expression"),
        (["sum(a, axis=0, dim=0)"], {}, "duplicate_field"),
        (["sum(a, skipNan=True, skipna=True)"], {}, "duplicate_field"),
        (["cumsum(a, axis=None)"], {}, "missing_field"),
        (["top_k(a, k=k)"], {"k": 1.5}, "invalid_field"),
        (["top_k(a, k=k)"], {"k": "2"}, "invalid_field"),
        (["grad(percentile(a, q=q), q)"], {"q": 50.0}, "invalid_graph"),
        (["a"], {"y": "text"}, "invalid_graph"),
        (["a"], {"long": "x" * 257}, "invalid_field"),
        (["v"], {"v": [2**53 + 1, 0.5]}, "invalid_data"),
    ],
)
def test_what_is_refused(client, texts, inputs, code):
    refusal(ask(client, *texts, **inputs), 422, code)


@given(
    st.sampled_from(
        [
            "top_k(a, k={}, axis=1)",
            "sum(a, axis=[0, {}])",
            "mean(a, keepdims={})",
            "percentile(a, q=[{}, 50])",
            "count(a, condition={{'mode': 'less_than', 'value': {}}})",
            "a[:, {}:]",
            "sel(t, dim=slice({}, 7))",
            "sel(u, station={})",
        ]
    ),
    st.integers(-4, 4) | st.booleans() | st.sampled_from([0.5, -2.5, 1e300, "", "1", "Oslo", "NaN", "0, 1", "a"]),
)
def test_an_input_as_an_argument_is_as_if_it_were_written(client, form, value):
    texts = form.format(repr(value)), form.format("v")
    written, named = (ask(client, text, t=PLACES, u=STATIONS, v=value) for text in texts)
    assert written.status_code == named.status_code < 500
    assert written.content == named.content or not written.is_success


@given(st.lists(st.sampled_from(["{} * a", "({}).T.T", "-({})[::-1]", "{} - max({}, axis=0)"]), max_size=4), st.data())
def test_naming_the_parts_changes_nothing(client, forms, data):
    whole, text = "b", "s = b"
    for form in forms:
        whole = form.replace("{}", f"({whole})")
        text += data.draw(st.sampled_from([";", " ; ", "\n", ";\r\n  "])) + "s = " + form.replace("{}", "s")
    assert_same(answer(client, f"{text}\ns"), answer(client, whole))


def test_text_is_no_tensor_for_a_step_or_an_output(client):
    body = graph("a", s="5")
    assert "is text" in refusal(post(client, body | {"outputs": ["s"]}, "/v1/graph"), 422, "invalid_graph")["detail"]
    body["steps"] = [{"name": "y", "op": "abs", "inputs": ["s"]}]
    assert "is text" in refusal(post(client, body, "/v1/graph"), 422, "invalid_graph")["detail"]


def test_calls_that_differ_only_in_a_value_do_not_share_a_plan(client):
    for _ in range(3):  # planned, then found by its frame
        for station, k, v, expected in ("Oslo", 1, 1, 2), ("Bern", 1, 1, 8), ("Bern", 2, 1, 12), ("Bern", 2, 3, 36):
            found = answer(client, "sel(t, station=s) * b[0, k] * v", t=STATIONS, s=station, k=k, v=[v])
            assert found.tolist() == [expected]
        assert [answer(client, "sel(t, station=s)", t=STATIONS, s=s) for s in ("Oslo", "Bern")] == [1, 4]

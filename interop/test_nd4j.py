"""The real ND4J as an oracle: seeded random cases, the tables of docs/from-nd4j.md, and the catalogue."""

from collections import Counter
from functools import partial

import numpy as np
import pytest

from interop.nd4j import page
from interop.nd4j.classes import CLASSES, METHODS, NOT_COMPARED, NOT_IN_ND4J, SUBJECTS
from interop.nd4j.comparison import MEMORY_ORDER, explain, same
from interop.nd4j.draws import UNARY, random_cases
from interop.nd4j.oracle import CRASH, Case, ask_nd4j, ask_opserve, describe_classes, evaluate_java
from interop.nd4j.rules import ANSWER_RULES, READINGS

SEED, CASES_PER_OP = 0, 80
RETYPED = {
    "Integer sums",
    "Integer arithmetic",
    "Quotients and powers of integers",
    "Absolute values",
    "Absolute extremes",
    "16-bit floats",
    "Float results of integers",
    "Count of distant pairs",
    "Jaccard precision",
    "Indices of a sort",
    "Counts of labels",
    "Dtype of a percentile",
}  # rows whose rules only convert our answer to the dtype that ND4J gives


@pytest.fixture(scope="module")
def verdicts(server):
    """Each random case, with ND4J's answer and the rows that account for any difference from ours."""
    cases = [case for op in SUBJECTS for case in random_cases(op, CASES_PER_OP, SEED)]
    answers = ask_nd4j(cases + [case.in_c_order() for case in cases])
    ask = partial(ask_opserve, server.client)
    pairs = zip(cases, answers[: len(cases)], answers[len(cases) :], strict=True)
    return [(case, theirs, explain(case, theirs, in_c_order, ask)) for case, theirs, in_c_order in pairs]


@pytest.mark.parametrize("op", SUBJECTS)
def test_random_cases_agree_or_differ_as_documented(client, verdicts, op):
    own = [verdict for verdict in verdicts if verdict[0].subject == op]
    for case, theirs, rows in own:
        assert rows is not None, f"{case}\nND4J: {theirs!r}\nopserve: {ask_opserve(client, case)!r}"
    # The rules must leave something to compare.
    assert sum(set(rows) <= RETYPED and not isinstance(theirs, str) for _, theirs, rows in own) >= CASES_PER_OP // 5


def test_the_page_gives_the_number_of_cases(verdicts, capsys):
    counts = Counter(
        "agree" if not rows else "retyped" if set(rows) <= RETYPED else "differ"
        for _, _, rows in verdicts
        if rows is not None
    )
    with capsys.disabled():
        print(
            f"\nND4J: {len(verdicts)} random cases run, {counts['agree']} agreeing, "
            f"{counts['retyped'] + counts['differ']} differing on purpose ({counts['retyped']} only in dtype), "
            f"{len(verdicts) - counts.total()} unexplained; {len(page.DIFFERENCES)} differences pinned"
        )
    assert f"{len(verdicts):,} random cases" in page.TEXT


def test_every_rule_is_a_row():
    assert {MEMORY_ORDER, *READINGS, *ANSWER_RULES} <= {row.name for row in page.DIFFERENCES}


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32"])
@pytest.mark.parametrize("op", ["reduce_sum", "reduce_mean", "imin", "countNonZero"])
def test_the_rules_do_not_excuse_a_wrong_value(client, op, dtype):
    case = Case(op, (np.array([[1, 2, 3], [6, 5, 4]], dtype),), {"dimensions": [1], "keepDims": False})
    right = ask_opserve(client, case)
    assert explain(case, right, right, lambda _: right) == []
    assert explain(case, right, right, lambda _: right + 1) is None


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("op", ["add", "floordiv", "maximum", "boolean_and", "round", "sign"])
def test_the_rules_do_not_excuse_a_wrong_element(client, op, dtype):
    case = Case(op, (np.array([1, 2, 3], dtype),) * (1 if op in UNARY else 2), {})
    right = ask_opserve(client, case)
    theirs = case.x if op == "boolean_and" else right.astype(dtype)
    assert explain(case, theirs, theirs, lambda _: right) is not None
    assert explain(case, theirs, theirs, lambda _: np.zeros_like(right)) is None


@pytest.fixture(scope="module")
def pinned_answers():
    return ask_nd4j([row.case for row in page.DIFFERENCES])


def matches(case, answer, cell):
    if cell.startswith("`"):
        return not isinstance(answer, str) and same(case, answer, page.evaluate(cell))
    if not isinstance(answer, str):
        return False
    return "Exception" in answer if cell == "throws" else answer == {"kills the JVM": CRASH}.get(cell, cell)


@pytest.mark.parametrize("index", range(len(page.DIFFERENCES)), ids=[row.name for row in page.DIFFERENCES])
def test_a_documented_difference_gives_both_answers(client, pinned_answers, index):
    row, theirs = page.DIFFERENCES[index], pinned_answers[index]
    ours = ask_opserve(client, row.case)
    assert matches(row.case, theirs, row.theirs), repr(theirs)
    assert matches(row.case, ours, row.ours), repr(ours)
    assert not same(row.case, ours, theirs)


@pytest.fixture(scope="module")
def java_answers():
    cells = [java for java, _, _ in page.CALLS if java != "none"]
    return dict(zip(cells, evaluate_java([cell.strip("`") for cell in cells], page.ARRAYS), strict=True))


@pytest.mark.parametrize(("java", "numpy", "call"), page.CALLS, ids=[row[2].strip("`") for row in page.CALLS])
def test_a_row_of_calls_gives_one_result(client, java_answers, java, numpy, call):
    ours = ask_opserve(client, page.evaluate(call))
    for theirs in [page.evaluate_numpy(numpy), *([] if java == "none" else [java_answers[java]])]:
        np.testing.assert_allclose(np.asarray(theirs, float), ours.astype(float), rtol=1e-6, strict=True)


@pytest.fixture(scope="module")
def catalogue(server):
    return {entry["name"]: entry for entry in server.client.get("/v1/ops").json()["ops"]}


@pytest.fixture(scope="module")
def classes():
    return describe_classes()


def test_every_op_is_compared_and_on_the_page(catalogue):
    assert catalogue.keys() == {*CLASSES, *METHODS, *NOT_IN_ND4J, *NOT_COMPARED}
    assert catalogue.keys() - NOT_COMPARED == {page.evaluate(call).op for _, _, call in page.CALLS}


def test_every_name_of_nd4j_finds_the_op(client, classes):
    found = {op: client.get(f"/v1/ops/{about['opName']}").json()["name"] for op, about in classes.items()}
    assert found == {op: op for op in CLASSES}


def test_numbers_and_foreign_names_are_those_of_nd4j_or_documented(catalogue, classes):
    def cell(values):
        return ", ".join(f"`{value}`" for value in values) or "none"

    differing = []
    for op, theirs in classes.items():
        for field in ("opNum", "onnxName", "tensorflowNames"):
            ours = catalogue[op][field]
            ours = ours if isinstance(ours, list) else [] if ours is None else [ours]
            if set(ours) != set(listed := theirs[field.removesuffix("s") + "s"]):
                differing.append([f"`{op}`", f"`{field}`", cell(listed), cell(ours)])
    assert differing == page.rows("Op", "Field", "ND4J", "opserve")

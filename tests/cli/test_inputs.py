"""Inputs that are written on the command line: numbers, lists and text."""

import json

import pytest


def test_a_list_a_number_and_text_are_inputs(opserve, where):
    text = "w = label(v, names=[name]) * 2\ntop_k(w, k=k, dim=name)"
    printed = opserve("eval", text, "v=[1, 4.5, 3]", "k=2", "name=text:2020", "--json", *where)
    assert json.loads(printed)["outputs"][0]["data"] == [9, 6]


@pytest.mark.parametrize(
    ("words", "mend"),
    [(["eval", "a", "a=2020-03"], "a=text:2020-03"), (["run", "abs", "text:1"], "is text")],
)
def test_text_in_the_wrong_form_or_place_is_refused(opserve, words, mend):
    with pytest.raises(SystemExit, match=mend):
        opserve(*words)

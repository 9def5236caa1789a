"""The file that --functions names."""

import json
import subprocess
import sys

import pytest

from service.api.functions.file import load_functions
from service.api.plans.cache import LARGEST_KEPT
from service.api.plans.frames import Head
from service.api.state import AppState
from service.api.transport.calls import prepare
from service.core.errors import Refusal
from service.settings import Settings

GOOD = """\
# Café
[best]
summary = "The largest."
inputs = { x = "float32[-1, 6]" }
parameters = { k = 2 }
data = { d = { file = "later.npy" } }
outputs = ["top"]

[best.steps]
scaled = '''
    x * 2'''
top = "top_k(scaled, k=k, dimensions=1)"
near = "sum(abs(d - x))"
"""


def loaded(folder, text):
    path = folder / "functions.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_functions(Settings(functions=path, data=folder))


def as_notepad_saves(text):
    return text.replace("\n", "\r\n").encode("utf-8-sig")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "line 1: It has no functions"),
        ("# [best]\n", "line 1: It has no functions"),
        ('[best.steps]\nprivate = "1"\ntop = "private + 1"\noutputs = "top"', "line 4: .* move it above"),
    ],
)
def test_a_file_that_would_serve_nothing_or_too_much_is_refused(tmp_path, text, cause):
    with pytest.raises(Refusal, match=cause):
        loaded(tmp_path, text)


def test_a_file_may_have_a_byte_order_mark_and_crlf(tmp_path):
    function = loaded(tmp_path, as_notepad_saves(GOOD))["best"]
    assert function.describe() == loaded(tmp_path, GOOD)["best"].describe()
    assert (function.summary, function.outputs, function.parameters) == ("The largest.", ("top",), {"k": 2})


@pytest.mark.parametrize(
    ("right", "wrong", "line", "cause"),
    [
        ("summary", "sumary", 3, "Did you mean summary?"),
        ('"The largest."', "5", 3, "summary must be text"),
        ('"The largest."', "The largest.", 3, "not valid TOML"),
        ('"The largest."', "\u201cThe largest.\u201d", 3, "LEFT DOUBLE QUOTATION MARK"),
        ("k = 2", "k =\xa02", 5, "NO-BREAK SPACE"),
        ('"later.npy"', "2020-01-01", 6, "2020-01-01 with no quotes"),
        pytest.param('"float32[-1, 6]"', "0x" + "f" * 5000, 4, "over 3,000 digits", id="a long number"),
        ("best", "reduceSum", 2, "the op reduce_sum"),
        ("best", "graph", 2, "/v1/graph"),
        ("best", '"a/b"', 2, "ASCII letters"),
        ("# Café", "k = 1", 1, "A function is a table"),
        ("float32[", "float33[", 4, "float33"),
        ("[-1, 6]", "[-2, 6]", 4, "a dtype and a shape"),
        ("[-1, 6]", "[n, 6]", 4, "a dtype and a shape"),
        ("[-1, 6]", "", 4, "a dtype and a shape"),
        ("k = 2", "k = [2]", 5, "default of k"),
        ("k = 2", "k = 2020-01-01", 5, "date in quotes"),
        ("k = 2", "k = nan", 5, "finite"),
        ("k = 2", 'k = 2, t = "a\\tb"', 5, "printable"),
        ("k = 2", "k = 2, x = 1", 5, "both its inputs and its parameters"),
        ("k = 2", "k = 2, timeout = 1", 5, "Clients of /v2"),
        ("k = 2", "k = 2, lambda = 1", 5, "keyword"),
        ('{ file = "later.npy" }', '"later.npy"', 6, "file = "),
        ('"later.npy"', '"later.npy", slise = "0"', 6, "slice"),
        ("file =", "ref =", 6, "--store"),
        ("later.npy", "{n}.npy", 6, "takes no {n}"),
        ('["top"]', '["tops"]', 7, "'tops' is no step"),
        ('["top"]', '["top", "top"]', 7, "twice"),
        ('["top"]', '"top"', 7, "a list"),
        ("x * 2", "x * y", 10, "not an input"),
        ("x * 2", "x + [1, 2]", 10, "do not broadcast"),
        ("dimensions=1", "dimensions=2", 12, "range"),
        ("k=k", "k=7", 12, "7"),
        ("top_k", "topp_k", 12, "no op 'topp_k'"),
        ("near =", "k =", 13, "both its parameters and its steps"),
        ("sum(abs(d - x))", "sum(abs(d - x)", 13, "does not parse"),
        ("sum(abs(d - x))", "summ(abs(d - x))", 13, "no op 'summ'"),
        ("sum(abs(d - x))", "sum(abs(d - x), keep=1)", 13, "no argument 'keep'"),
        ("sum(abs(d - x))", "abs(d, x)", 13, "input"),
        ('near = "sum(abs(d - x))"', 'outputs = ["top"]', 13, "move it above"),
    ],
)
def test_a_fault_is_told_with_its_line_and_cause(tmp_path, right, wrong, line, cause):
    with pytest.raises(Refusal, match=rf"functions\.toml.* line {line}\b") as refused:
        loaded(tmp_path, as_notepad_saves(GOOD.replace(right, wrong)))
    assert cause in refused.value.detail


@pytest.mark.parametrize("repeated", ["[", "9"])
def test_a_file_beyond_the_limits_of_python_is_refused(tmp_path, repeated):
    with pytest.raises(Refusal, match="too long or a value nested too deeply"):
        loaded(tmp_path, f"a = {repeated * 5000}")


@pytest.mark.parametrize(
    "step",
    [
        "top_k(a, k=9, dimensions=1)",
        "a @ b",
        "reshape(a, newShape=[3, 5, 7])",
        "reshape(a, newShape=[-1, 11])",
        "a[:, 40]",
        "a + b + [1, 2, 3]",
        "mean(a, dimensions='time')",
        "sel(a, time='2020')",
        "(a > 0) & (d > 0) & ~(d > 1)",
        "d[3, 4:] @ a.T",
        "arange(size(d))",
        "percentile(d, q=50, dimensions=2)",
    ],
)
def test_a_step_that_some_call_could_run_is_not_refused(tmp_path, step):
    text = f"""[f]
        inputs = {{ a = "float32[-1, -1]", b = "float32[-1, -1]" }}
        data.d.file = "later.npy"
        steps.y = "{step}"
    """
    assert loaded(tmp_path, text)["f"].outputs == ("y",)


@pytest.mark.parametrize("workers", ["1", pytest.param("2", marks=pytest.mark.slow)])
def test_a_bad_file_stops_the_server_with_one_line(tmp_path, workers):
    (tmp_path / "f.toml").write_text(GOOD.replace("top_k", "topp_k"))
    flags = ["--port", "0", "--functions", tmp_path / "f.toml", "--data", tmp_path, "--workers", workers]
    ran = subprocess.run([sys.executable, "-m", "service", "serve", *flags], capture_output=True, text=True, timeout=60)
    (said,) = ran.stderr.splitlines()
    assert ran.returncode == 1
    assert "f.toml, line 12: Function 'best': Step 'top'" in said


def test_a_long_function_is_planned_once_for_each_shape(tmp_path):
    steps = "".join(f'x{n + 1} = "sqrt(abs(x{n}) + {n})"\n' for n in range(100))
    functions = loaded(tmp_path, '[f]\ninputs.x0 = "float32[-1]"\noutputs = ["x100"]\n[f.steps]\n' + steps)
    state = AppState(Settings(inline_below=10**12), functions)

    def plan_for(values):
        body = json.dumps({"inputs": {"x0": values}}).encode()
        return prepare(Head(b"/v1/functions/f", b"application/json", b"", len(body)), body, state)[0]

    assert plan_for([1, 2]) is plan_for([3, 4.5]) is not plan_for([1])
    assert plan_for([1]).job.size > LARGEST_KEPT

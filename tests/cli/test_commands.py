import json
import re

import numpy as np
import pytest

from harness.servers import free_port
from service.calls.all_ops import OPS
from service.cli import local
from service.engine.engine import Engine
from tests.cli.conftest import X


@pytest.mark.parametrize("file", ["x.npy", "fortran.npy", "m.safetensors/a/b", "m.safetensors/half", "z.zarr/tas"])
def test_run_reads_every_format(opserve, where, file):
    printed = opserve(
        "run", "sum", "--keepDims", file, "--dimensions", "-1,0", "--condition", "greater_than:0", "--json", *where
    )
    expected = X.sum((0, 2), where=X > 0).tolist()
    assert json.loads(printed) == {"outputs": [{"dtype": "float32", "shape": [1, 3, 1], "data": expected}]}


def test_run_prints_a_readable_result(opserve, where, files):
    assert opserve("run", "imax", files / "x.npy", "--dimensions=1", "--slice", "-1", *where) == "int64[3]\n[3, 3, 3]\n"
    assert opserve("run", "min_max_datatype", "--datatype", "int8", "--min-or-max", "max", *where) == "int8[]\n127\n"
    assert opserve("run", "dot", "x.npy", "fortran.npy", *where) == f"float32[]\n{(X * X).sum():.0f}.\n"


def test_run_writes_npy(opserve, where, tmp_path):
    assert (
        opserve(
            "run",
            "var",
            "x.npy",
            "--bias-corrected",
            "false",
            "--dimensions",
            0,
            "--output",
            tmp_path / "v.npy",
            *where,
        )
        == ""
    )
    assert np.array_equal(np.load(tmp_path / "v.npy"), X.var(0))


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["run", "summ", "x.npy"], "Did you mean sum"),
        (["run", "sum", "none.npy"], "'none.npy'"),
        (["run", "sum", "cut.npy"], "'cut.npy' cannot be read"),
        (["run", "sum", "m.safetensors"], "'m.safetensors/half'"),
        (["run", "sum", "x.npy", "--dimensions", "3"], "Axis 3 is out of range"),
        (["run", "sum", "x.npy", "--dimensions", "x"], "--dimensions: 'x' stands for no axis"),
        (["run", "match_condition", "x.npy"], "condition is required"),
        (["run", "max", "m.safetensors/half", "-o", "out.npy"], "bfloat16"),
        (["run", "sum", "x.npy", "-o", "no/such/folder.npy"], "No such file"),
        (["run", "sum", "x.npy", "--url", f"127.0.0.1:{free_port()}"], "Connection refused"),
        (["ops", "agrmin"], "Did you mean argmin"),
        (["serve", "--max-body", "big"], "--max-body is 'big'"),
        (["serve", "--data", "nowhere"], "--data is 'nowhere'"),
        (["serve", "--store", "x.npy"], "x.npy"),
    ],
    ids=lambda value: " ".join(value[:4]) if isinstance(value, list) else "",
)
def test_an_error_is_one_line_and_a_failure(opserve, words, says):
    with pytest.raises(SystemExit) as stopped:
        opserve(*words)
    assert says in stopped.value.code
    assert "\n" not in stopped.value.code


def test_a_port_in_use_is_one_line(opserve, server):
    with pytest.raises(SystemExit, match=rf"^opserve: .*{server.port}.*in use"):
        opserve("serve", "--port", server.port)


def test_a_servers_refusal_is_passed_on(opserve, server):
    with pytest.raises(SystemExit, match=r"answered 404. There is no route"):
        opserve("run", "sum", "x.npy", "--url", f"{server.url}/prefix")


def test_ops_shows_the_catalogue(opserve, client):
    assert [line.split()[0] for line in opserve("ops").splitlines()] == [op.name for op in OPS]
    assert "--skip-nan" in opserve("ops", "ArgMin")
    assert json.loads(opserve("ops", "--json")) == client.get("/v1/ops").json()


@pytest.mark.parametrize("command", ["serve", "run", "eval", "ls", "stats", "diff", "ops"])
def test_help(opserve, capsys, command):
    with pytest.raises(SystemExit, match="0"):
        opserve(command, "--help")
    assert f"usage: opserve {command}" in capsys.readouterr().out


def test_eval(opserve, where, files):
    def result(*words):
        return json.loads(opserve("eval", *words, *where, "--json"))["outputs"][0]

    assert result("max(abs(a - 2 * b))", "a=x.npy", "b=z.zarr/tas") == {"dtype": "float32", "shape": [], "data": [18]}
    assert result("-sum(x)*k", "--slice", "-1,0", "x=fortran.npy", "k=-0.5")["data"] == [X[-1, 0].sum() / 2]
    assert opserve("eval", "7 // 2", *where) == "int64[]\n3\n"
    opserve("eval", "transpose(x)", "-o", "turned.npy", "x=m.safetensors/a/b", *where)
    assert np.array_equal(np.load(files / "turned.npy"), X.T)


@pytest.mark.parametrize(
    "words",
    [
        "mean x.npy sides.npy --groups 2 --dimensions -3 --keep-dims",
        "--keepDims mean --dimensions=-3 x.npy --groups 2 sides.npy",
        "mean x.npy --keep_dims sides.npy --slice : --dimensions 0 --groups 2",
        "--groups 2 --skip-nan false mean --keepdims TRUE --dimensions 0 -- x.npy sides.npy",
    ],
)
def test_flags_stand_anywhere_and_in_any_spelling(opserve, words):
    np.save("sides.npy", [1, 0])
    (output,) = json.loads(opserve("run", "--json", *words.split()))["outputs"]
    assert output["data"] == X[::-1].ravel().tolist()


@pytest.mark.parametrize("name", ["offset", "h2", "x"])
def test_an_expression_may_look_like_a_flag(opserve, name):
    assert opserve("eval", f"-{name}", f"{name}=2") == "int64[]\n-2\n"


@pytest.mark.parametrize(
    "words", ["run", "run --keep-dims", "run sum x.npy --dimensions", "run sum --nothing x.npy", "eval --json", "ls -l"]
)
def test_a_wrong_command_line_has_status_2(ended, words):
    status, out, err = ended(*words.split())
    assert (status, out, err.count("\n")) == (2, "", 1)


def test_explain_prints_the_plan_and_runs_nothing(opserve, where, data_folder, tmp_path):
    np.save(path := data_folder / "explained.npy", X)
    name = "file:explained.npy" if where else path
    words = ["eval", "gather(x, 9)", f"x={name}", "--explain", *where]  # which would fail
    found = json.loads(opserve(*words, "--json"))
    assert list(found["outputs"].values()) == [{"dtype": "float32", "shape": [3, 4]}]
    assert opserve(*words).splitlines() == found["plan"]
    assert "Stage 1" in opserve(*words, "-o", tmp_path / "y.npy")
    assert not list(tmp_path.iterdir())
    summed = json.loads(opserve("run", "sum", name, "--explain", "--json", *where))
    assert (list(summed["passes"].values()), summed["bytesRead"], summed["scratch"]) == ([1], X.nbytes, 0)


def test_explain_prints_the_stages(opserve, where):
    lines = opserve("eval", "sum(abs(x - mean(x)))", "x=z.zarr/tas", "--explain", *where).splitlines()
    assert lines[0].startswith("Input x: float32")
    assert sum(line.startswith("Stage") for line in lines) == 2
    assert lines[-1].startswith("In all:")


def test_local_work_heeds_the_variables_for_scratch(opserve, monkeypatch, tmp_path):
    given = []
    monkeypatch.setattr(local, "Engine", lambda settings: given.append(settings) or Engine(settings))
    monkeypatch.setenv("OPSERVE_SCRATCH", str(tmp_path))
    monkeypatch.setenv("OPSERVE_SCRATCH_QUOTA", "3KiB")
    opserve("eval", "1")
    assert (given[0].scratch, given[0].scratch_quota) == (tmp_path, 3072)
    monkeypatch.setenv("OPSERVE_SCRATCH_QUOTA", "much")
    with pytest.raises(SystemExit, match="OPSERVE_SCRATCH_QUOTA is 'much'"):
        opserve("eval", "1")


def test_run_takes_a_number_for_a_file(opserve, where):
    assert opserve("run", "multiply", "x.npy", "-0.5", "--slice", "0,0,0", *where) == "float32[]\n2.5\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["x.sum()", "x=x.npy"], "opserve: At character 1, in 'x.sum()'"),
        (["x", "x.npy"], "is not NAME=FILE"),
        (["x", "x=x.npy", "x=x.npy"], "given twice"),
        (["x", "x=absent.npy"], "no array"),
        (["gather(x, 9)", "x=x.npy"], "out of range"),
    ],
)
def test_eval_fails_in_one_line(opserve, where, words, message):
    with pytest.raises(SystemExit, match=re.escape(message)) as stop:
        opserve("eval", *words, *where)
    assert "\n" not in str(stop.value)


def test_groups_and_lists_of_percentiles(opserve, where):
    np.save("labels.npy", np.array([1, 0, 1]))
    means = opserve("run", "mean", "x.npy", "labels.npy", "--dimensions", 1, "--groups", 2, "--json", *where)
    assert json.loads(means)["outputs"][0]["data"] == np.stack([X[:, 1], X[:, ::2].mean(1)], 1).ravel().tolist()
    ends = opserve("run", "percentile", "x.npy", "--q", "0,100", "--json", *where)
    assert json.loads(ends)["outputs"][0]["data"] == [X.min(), X.max()]

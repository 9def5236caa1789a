"""The checkpoint guide's commands with {n}, as they are written, against NumPy. Small models stand in."""

import shlex
import sys

import gguf
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file

from examples import quantize_to_gguf
from service.cli.main import main
from tests.compatibility import programs
from tests.compatibility.terminal import examples_in

SESSION = "".join(programs.blocks("docs/guides/audit-a-checkpoint.md", "console"))
COMMANDS = [command for command, _ in examples_in(SESSION) if "{n}" in command]
RANKING, AVERAGE, ERRORS = (shlex.split(command.replace("\\\n", "")) for command in COMMANDS)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(words, main=main):
        monkeypatch.setattr(sys, "argv", words)
        main()
        return {name: float(value) for name, value in map(str.split, capsys.readouterr().out.splitlines()[1:])}

    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    models = {
        "smol": [f"model.layers.{index}.mlp.{part}_proj.weight" for index in range(4) for part in ("down", "up")],
        "distilbert": ["distilbert.a.weight", "distilbert.b.weight", "vocab_transform.weight"],
        "tuned": ["distilbert.a.weight", "distilbert.b.weight", "classifier.weight"],
    }
    for model, names in models.items():
        dtype = ml_dtypes.bfloat16 if model == "smol" else np.float32
        (tmp_path / "data" / model).mkdir(parents=True)
        weights = {name: random.standard_t(4, (8, 64)).astype(dtype) for name in names}
        save_file(weights | {"model.norm.weight": np.ones(64, dtype)}, f"data/{model}/model.safetensors")
    return run


def weights_of(model):
    return load_file(f"data/{model}/model.safetensors")


def assert_ranked(found, expected):
    assert list(found) == sorted(expected, key=expected.get, reverse=True)
    assert_allclose(list(found.values()), [expected[name] for name in found], rtol=1e-6)


def check_ranking(found):
    layers = {name.split(".")[2]: w.astype(float) for name, w in weights_of("smol").items() if "down_proj" in name}
    assert_ranked(found, {layer: np.abs(w).max() / w.std(ddof=1) for layer, w in layers.items()})


def check_average():
    a, b, soup = weights_of("tuned"), weights_of("distilbert"), load_file("soup.safetensors")
    assert soup.keys() == a.keys()
    for name in a:
        assert_array_equal(soup[name], (a[name] + b[name]) / 2 if name in b else a[name], strict=True)


def check_errors(found):
    weights, expected = weights_of("smol"), {}
    for tensor in gguf.GGUFReader("data/smol/q4.gguf").tensors:
        w = weights[tensor.name].astype(float)
        expected[tensor.name] = np.linalg.norm(gguf.dequantize(tensor.data, tensor.tensor_type) - w) / np.linalg.norm(w)
    assert found.keys() == expected.keys()
    assert list(found.values()) == sorted(found.values(), reverse=True)
    assert_allclose(list(found.values()), [expected[name] for name in found], rtol=1e-6)
    assert max(found.values()) > 0.05


def test_layers_are_ranked_by_their_outliers(run):
    check_ranking(run(RANKING))


def test_two_checkpoints_are_averaged(run):
    run(AVERAGE)
    check_average()


def test_each_tensor_has_its_error_in_a_quantized_copy(run):
    run(["quantize_to_gguf.py", "data/smol/model.safetensors", "data/smol/q4.gguf"], quantize_to_gguf.main)
    check_errors(run(ERRORS))

"""The three callers of docs/guides/serve-functions.md against NumPy, on seeded data in place of the models'."""

import json
import re
import shlex
import shutil
import sys

import numpy as np
import pytest

from harness.calls import refusal
from harness.servers import running_server
from interop.test_clients import ROOT, shell
from tests.compatibility import programs

PAGE = "docs/guides/serve-functions.md"
GUIDE = (ROOT / PAGE).read_text()
PYTHON = shlex.quote(sys.executable)


def from_the_guide(start):
    """Its commands that start so, as one script."""
    commands = re.findall(rf"^\$ ({start}.*)", GUIDE, re.MULTILINE)
    assert commands
    return "\n".join(commands).replace("python ", f"{PYTHON} ").replace("opserve key", f"{PYTHON} -m service key")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A checkout's clients and examples, with what the guide's first steps would write there."""
    folder = tmp_path_factory.mktemp("guide")
    for name in shell("git ls-files --cached --others --exclude-standard clients examples", ROOT).splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    random = np.random.default_rng(0)
    (folder / "data/docstrings").mkdir(parents=True)
    np.save(folder / "data/docstrings/embeddings.npy", random.normal(size=(600, 384)).astype(np.float32))
    np.save(folder / "data/docstrings/labels.npy", random.integers(8, size=600, dtype=np.int32))
    inputs = {"logits": random.normal(size=(8, 2)), "queries": random.normal(size=(4, 384))}
    (folder / "inputs.json").write_text(json.dumps({name: np.float32(x).tolist() for name, x in inputs.items()}))
    return folder


@pytest.fixture(scope="module")
def key(folder):
    return shell(f"exec 2>&1\n{from_the_guide('opserve key')}", folder).split()[-1]


@pytest.fixture(scope="module")
def served(folder, key):
    flags = from_the_guide("opserve serve").split()[2:]
    with running_server(*flags, cwd=folder) as server:
        yield server


def numbers(printed):
    return {name: np.array(values, float) for name, *values in map(str.split, printed.splitlines()[-4:])}


@pytest.mark.parametrize(
    "caller", ["go ", "(?:npm|node) ", "python examples/functions/with_triton"], ids=["go", "typescript", "triton"]
)
def test_a_caller_gets_what_numpy_does(folder, key, served, caller):
    script = from_the_guide(caller).replace("127.0.0.1:8000", f"127.0.0.1:{served.port}")
    found = numbers(shell(script, folder, OPSERVE_API_KEY=key))
    expected = numbers(shell(from_the_guide("python examples/functions/with_numpy"), folder))
    assert list(found) == list(expected) == ["classes", "scores", "rows", "distances"]
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=0, atol=1.5e-6, strict=True)  # the last digit shown


def test_the_key_cannot_read_the_embeddings(key, served):
    reply = served.client.get("/v1/files/docstrings/embeddings.npy", headers={"Authorization": f"Bearer {key}"})
    refusal(reply, 404, "file_not_found")


def test_the_guide_shows_the_functions_that_are_served():
    assert f"```toml\n{(ROOT / 'examples/functions/functions.toml').read_text()}```" in GUIDE


def test_the_command_sees_what_is_shown(folder, key, served, monkeypatch):
    (session,) = (each for each in programs.blocks(PAGE, "console") if "opserve call" in each)
    monkeypatch.setenv("OPSERVE_API_KEY", key)
    programs.check({"language": "console", "code": programs.code_for({"code": session}, served)}, served, folder)


@pytest.mark.parametrize(("language", "file"), [("go", "main.go"), ("ts", "main.ts"), ("python", "with_triton.py")])
def test_an_excerpt_is_from_its_caller(language, file):
    (excerpt,) = programs.blocks(PAGE, language)
    assert "".join(excerpt.split()) in "".join((ROOT / "examples/functions" / file).read_text().split())

"""The JavaScript, Java and Go clients: each one's own tests, and its README followed in a project of its own."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import zarr

from harness.servers import running_server

ROOT = Path(__file__).parents[1]
API_KEY = "key-for-the-clients"
README_URL = "http://127.0.0.1:8000"

CONSUMER_POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>consumer</groupId><artifactId>consumer</artifactId><version>1</version>
  <dependencies>{dependency}</dependencies>
</project>"""


def shell(script, folder, **env):
    done = subprocess.run(
        ["bash", "-euc", script], cwd=folder, env=os.environ | env, capture_output=True, text=True, timeout=900
    )
    print(done.stdout)
    assert done.returncode == 0, f"{script}\n{done.stderr}"
    return done.stdout


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """The clients without anything that git ignores, so that no earlier build can help."""
    copy = tmp_path_factory.mktemp("checkout")
    for name in shell("git ls-files --cached --others --exclude-standard clients", ROOT).splitlines():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    return copy


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    """The variables that lead a client's tests to a server with a key, a store, files and functions."""
    data = tmp_path_factory.mktemp("data")
    (data / "odd dir").mkdir()
    np.save(data / "grid.npy", np.arange(12, dtype=np.int32).reshape(3, 4))
    np.save(data / "odd dir" / "50% +é?#&.npy", np.arange(3, dtype=np.int64))
    zarr.create_array(
        data / "tas.zarr", shape=(4,), chunks=(2,), dtype="int16", fill_value=-9999, attributes={"units": "K"}
    )
    packing = {"attributes": {"scale_factor": 0.5, "missing_value": -1}, "dimension_names": ["time"]}
    zarr.create_array(data / "z-packed", data=np.int16([1, 4]), **packing)
    (data / "z-bad.npy").write_text("no")
    flags = ("--api-key", API_KEY, "--store", tmp_path_factory.mktemp("store"), "--data", data)
    with running_server(*flags, "--functions", ROOT / "clients/functions.toml") as server:
        yield {"OPSERVE_URL": server.url, "OPSERVE_API_KEY": API_KEY}
        assert '"level": "error"' not in server.log, server.log


class Readme:
    """A client's README, followed in an empty project outside the checkout."""

    def __init__(self, checkout, client, project):
        self.checkout, self.project = checkout, project
        self.text = (checkout / "clients" / client / "README.md").read_text()

    def blocks(self, language):
        return re.findall(rf"^```{language}\n(.*?)^```$", self.text, re.DOTALL | re.MULTILINE)

    def install(self):
        shell(self.blocks("sh")[0], self.project, OPSERVE=str(self.checkout))

    def check_examples(self, language, file, command, server):
        examples = self.blocks(language)
        assert examples
        for example, printed in zip(examples, self.blocks("text"), strict=True):
            assert README_URL in example
            (self.project / file).write_text(example.replace(README_URL, server.url))
            assert shell(command, self.project) == printed


@pytest.mark.parametrize(
    ("client", "command", "some_ran"),
    [
        ("javascript", "npm ci && npm test", r"pass [1-9]"),
        ("java", "mvn --batch-mode test", r"Tests run: [1-9]"),
        ("go", 'test -z "$(gofmt -l .)" && go vet . && go test -count=1 -v .', r"--- PASS"),
    ],
    ids=["javascript", "java", "go"],
)
def test_own_suite(checkout, live, client, command, some_ran):
    assert re.search(some_ran, shell(command, checkout / "clients" / client, **live))


def test_javascript_readme(checkout, server, tmp_path):
    readme = Readme(checkout, "javascript", tmp_path)
    (tmp_path / "package.json").write_text('{"type": "module"}')
    readme.install()
    tsc = checkout / "clients/javascript/node_modules/.bin/tsc"
    check_types = f"{tsc} --strict --allowJs --checkJs --noEmit --module nodenext example.js"
    readme.check_examples("js", "example.js", f"{check_types} && NO_COLOR=1 node example.js", server)


def test_go_readme(checkout, server, tmp_path):
    readme = Readme(checkout, "go", tmp_path)
    shell("go mod init consumer", tmp_path)
    readme.install()
    readme.check_examples("go", "main.go", "go run .", server)


def test_java_readme(checkout, server, tmp_path):
    readme = Readme(checkout, "java", tmp_path)
    readme.install()
    (tmp_path / "pom.xml").write_text(CONSUMER_POM.format(dependency=readme.blocks("xml")[0]))
    shell("mvn --quiet org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies", tmp_path)
    assert not list(tmp_path.glob("target/dependency/*nd4j*"))
    readme.check_examples("java", "Example.java", "java -cp 'target/dependency/*' Example.java", server)


def test_java_sends_nd4j_arrays(checkout, server, tmp_path):
    Readme(checkout, "java", tmp_path).install()
    report = shell("mvn --batch-mode test", checkout / "clients/java/examples/nd4j", OPSERVE_URL=server.url)
    assert re.search(r"Tests run: [1-9]", report)

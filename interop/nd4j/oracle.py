"""One case, and how to put it to ND4J and to opserve."""

import base64
import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import httpx
import numpy as np

from harness import calls
from interop.nd4j.classes import CLASSES, GROUPED, STATISTICS

PROJECT = Path(__file__).parent
JVM_FLAGS = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-CreateCoredumpOnCrash"]  # short runs, no core files
USUAL_IMPORTS = ["api.buffer", "api.ndarray", "api.ops", "factory", "indexing", "indexing.conditions", "ops.transforms"]
CRASH = "crash"

Answer = np.ndarray | str  # text is a failure: ND4J's exception, CRASH, or the status of opserve's refusal


@dataclass(frozen=True)
class Case:
    op: str
    inputs: tuple[np.ndarray, ...]
    arguments: dict[str, Any]
    gradient: bool = False

    @property
    def x(self) -> np.ndarray:
        return self.inputs[0]

    @property
    def subject(self) -> str:
        return f"grouped {self.op}" if "groups" in self.arguments and self.op in GROUPED.values() else self.op

    def given(self, **arguments: Any) -> Self:
        return replace(self, arguments=self.arguments | arguments)

    def in_c_order(self) -> Self:
        return replace(self, inputs=tuple(x.copy("C") for x in self.inputs))

    def body(self) -> dict[str, Any]:
        tensors = [calls.tensor(x, "F" if np.isfortran(x) else "C") for x in self.inputs]
        return {"op": self.op, "inputs": tensors, **self.arguments}


def ask_opserve(client: httpx.Client, case: Case) -> Answer:
    reply = calls.post(client, case.body(), "/v1/gradient" if case.gradient else "/v1/execute")
    return "422" if reply.status_code == 422 else calls.outputs(reply)[0]


def ask_nd4j(cases: Sequence[Case]) -> list[Answer]:
    questions = [
        {"class": None if case.subject in STATISTICS else CLASSES[case.op], "gradient": case.gradient, **case.body()}
        for case in cases
    ]
    return [answer.get("error") or _array(answer) for answer in _ask(questions)]


def evaluate_java(expressions: Sequence[str], arrays: dict[str, np.ndarray]) -> list[Answer]:
    """Java expressions that give an INDArray. Each has its own copy of the named arrays, since some work in place."""
    tensors = {name: json.dumps(_json(calls.tensor(x))) for name, x in arrays.items()}
    variables = "".join(f"var {name} = Tensors.read(Oracle.JSON.readTree({text}));\n" for name, text in tensors.items())
    steps = (
        f"{{ {variables} out.println(Oracle.JSON.writeValueAsString(Tensors.write({expression}))); }}\n"
        for expression in expressions
    )
    # Some classes share a simple name, such as IsNaN. The first one gets it.
    classes = {name.rpartition(".")[2]: name for name in reversed(CLASSES.values())}
    imports = [f"api.ops.{name}" for name in classes.values()] + [f"{package}.*" for package in USUAL_IMPORTS]
    with tempfile.TemporaryDirectory() as folder:
        source, answered = Path(folder, "Calls.java"), Path(folder, "answers")
        source.write_text(
            "".join(f"import org.nd4j.linalg.{name};\n" for name in imports)
            + "class Calls { public static void main(String[] files) throws Exception {"
            + f"try (var out = new java.io.PrintWriter(files[0])) {{ {' '.join(steps)} }} }} }}"
        )
        subprocess.run(["java", *JVM_FLAGS, "-cp", classpath(), source, answered], cwd=folder, check=True, timeout=600)
        return [_array(json.loads(line)) for line in answered.read_text().splitlines()]


def save_with_nd4j(arrays: dict[str, np.ndarray], folder: Path) -> None:
    """See Saved.java for the files that this leaves."""
    for name, x in arrays.items():
        (folder / name).write_text(_json(calls.tensor(x)))
    subprocess.run(["java", *JVM_FLAGS, "-cp", classpath(), "Saved", folder], check=True, capture_output=True)


def describe_classes() -> dict[str, dict[str, Any]]:
    """The name, number and foreign names that ND4J's class gives for each of our ops."""
    return dict(zip(CLASSES, _ask([{"class": name} for name in CLASSES.values()]), strict=True))


def _json(value: object) -> str:
    return json.dumps(value, default=lambda raw: base64.b64encode(raw).decode())


def _array(tensor: dict[str, Any]) -> Answer:
    if not tensor["data"] and 0 not in tensor["shape"]:
        return "empty"  # ND4J has empty arrays that lack a zero-length axis, and NumPy has none.
    return calls.array(tensor | {"data": base64.b64decode(tensor["data"])})


@cache
def classpath() -> str:
    subprocess.run(["mvn", "--batch-mode", "--quiet", "compile"], cwd=PROJECT, check=True)
    return os.pathsep.join([str(PROJECT / "target/classes"), (PROJECT / "target/classpath").read_text()])


def _ask(questions: list[dict[str, Any]]) -> list[dict[str, Any]]:
    answers: list[dict[str, Any]] = []
    while len(answers) < len(questions):
        # A fault can kill the JVM long after its cause, so a question is blamed only if it kills a fresh one.
        answers += _ask_one_jvm(questions[len(answers) :]) or [{"error": CRASH}]
    return answers


def _ask_one_jvm(questions: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The answers that the JVM gives before it dies, if it does."""
    java = ["java", *JVM_FLAGS, "-cp", classpath(), "Oracle"]
    with tempfile.TemporaryDirectory() as folder:
        asked, answered = Path(folder, "questions"), Path(folder, "answers")
        asked.write_text("\n".join(map(_json, questions)))
        run = subprocess.run(
            [*java, asked, answered],
            cwd=folder,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            capture_output=True,
            timeout=600,
        )
        # Native code leaves a report or a signal. Any other failure is our own program's.
        assert run.returncode <= 0 or any(Path(folder).glob("hs_err*")), run.stderr.decode(errors="replace")
        return [json.loads(line) for line in answered.read_text().splitlines()]

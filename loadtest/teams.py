"""Four teams, each with a key, mix calls of shared and private functions with what they may not do. Their requests have
the same shapes, so they meet in the plan cache and in stacks."""

import hashlib
import json
import tempfile
import time
from collections.abc import Callable, Mapping
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import httpx
import msgpack
import numpy as np

from benchmarks.report import Target, reported
from harness import calls
from harness.servers import running_server
from loadtest.servers import comes_to_rest, print_flags
from loadtest.traffic import AS_MSGPACK, RIGHT, Outcome, Question, ask, only, repeating

TEAMS = ("red", "green", "blue", "grey")
CLIENTS_PER_TEAM = 8
WIDTH = 64

SHARED = f"""
[classify]
inputs = {{ logits = "float32[-1, {WIDTH}]" }}
parameters = {{ k = 1, temperature = 1.0 }}
outputs = ["classes", "scores"]
steps.p = "softmax(logits / temperature, dimensions=-1)"
steps.classes = "arg_top_k(p, k=k, dimensions=-1)"
steps.scores = "top_k(p, k=k, dimensions=-1)"

[pluck]
inputs = {{ x = "float32[{WIDTH}]", at = "int64[]" }}
steps.found = "gather(x, at)"
"""
PRIVATE = """
[{team}_nearest]
inputs = {{ q = "float32[{width}]" }}
parameters = {{ k = 1 }}
data = {{ x = {{ file = "private/{team}.npy" }} }}
steps.rows = "arg_top_k(x @ q, k=k)"

[{team}_shifted]
inputs = {{ x = "float32[{width}]" }}
data = {{ bias = {{ ref = "{team}.bias" }} }}
steps.y = "x + bias"
"""
KEY = """
[{team}]
sha256 = "{digest}"
files = ["{team}/"]
uploads = "{team}."
functions = ["classify", "pluck", "{team}_nearest", "{team}_shifted"]
"""


def key_of(team: str) -> str:
    return f"the-key-of-{team}"


def table_of(team: str) -> np.ndarray:
    """What only its function may read. Products of such small whole numbers are exact."""
    return np.random.default_rng(TEAMS.index(team)).integers(-9, 10, (500, WIDTH)).astype(np.float32)


def logits_of(team: str) -> np.ndarray:
    """What its key may read."""
    return np.random.default_rng(TEAMS.index(team)).permutation(WIDTH).astype(np.float32)[None]


def set_up(folder: Path) -> list[object]:
    """It gives the server's flags."""
    (folder / "data/private").mkdir(parents=True)
    (folder / "store").mkdir()
    functions, keys = SHARED, ""
    for team in TEAMS:
        (folder / "data" / team).mkdir()
        np.save(folder / f"data/{team}/logits.npy", logits_of(team))
        np.save(folder / f"data/private/{team}.npy", table_of(team))
        functions += PRIVATE.format(team=team, width=WIDTH)
        keys += KEY.format(team=team, digest=hashlib.sha256(key_of(team).encode()).hexdigest())
    (folder / "functions").write_text(functions)
    (folder / "keys").write_text(keys)
    return [word for name in ("functions", "keys", "data", "store") for word in (f"--{name}", folder / name)]


def agrees(found: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray]) -> bool:
    """The tolerance is for softmax. Any two whole numbers here are further apart."""
    return found.keys() == expected.keys() and all(
        found[name].shape == np.shape(x) and np.allclose(found[name], x, rtol=1e-5, atol=0)
        for name, x in expected.items()
    )


def answered(name: str, inputs: Mapping[str, Any], **expected: np.ndarray) -> Question:
    sent = {key: calls.tensor(x) if isinstance(x, np.ndarray) else x for key, x in inputs.items()}
    body = msgpack.packb({"inputs": sent})
    return Question(f"/v1/functions/{name}", body, lambda reply: agrees(calls.outputs(reply), expected))


def refused(status: int, code: str, question: Question) -> Question:
    return question._replace(status=status, is_right=lambda reply: reply.json()["code"] == code)


def getting(path: str, is_right: Callable[[httpx.Response], bool] = bool) -> Question:
    return Question(path, None, is_right, {}, "GET")


def uploading(name: str, x: np.ndarray, status: int = 200) -> Question:
    return Question(f"/v1/tensors/{name}", calls.npy(x), lambda reply: reply.json()["name"] == name, {}, "PUT", status)


class Member:
    """One connection of a team. Its questions have new values and parameters each time."""

    def __init__(self, team: str, number: int) -> None:
        self.team = team
        self.table = table_of(team)
        self.random = np.random.default_rng([TEAMS.index(team), number])

    def ask(self, connection: HTTPConnection, question: Question) -> Outcome:
        headers = {"Authorization": f"Bearer {key_of(self.team)}", **question.headers}
        return ask(connection, question._replace(headers=headers))

    def vector(self) -> np.ndarray:
        return self.random.permutation(WIDTH).astype(np.float32)

    def classes(self, logits: np.ndarray) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Some parameters, and the outputs for them."""
        k, temperature = int(self.random.integers(1, 4)), float(self.random.choice([2, 4]))
        p = np.exp(logits.astype(np.float64) / temperature)
        classes = np.argsort(-p)[:, :k]
        scores = np.take_along_axis(p / p.sum(), classes, -1)
        return {"k": k, "temperature": temperature}, {"classes": classes, "scores": scores}

    def classify(self) -> Question:
        parameters, expected = self.classes(logits := self.vector()[None])
        return answered("classify", {"logits": logits, **parameters}, **expected)

    def classify_a_file(self, owner: str | None = None) -> Question:
        owner = owner or self.team
        parameters, expected = self.classes(logits_of(owner))
        return answered("classify", {"logits": {"file": f"{owner}/logits.npy"}, **parameters}, **expected)

    def classify_as_a_model(self) -> Question:
        def is_right(reply: httpx.Response) -> bool:
            return agrees({x["name"]: np.reshape(x["data"], x["shape"]) for x in reply.json()["outputs"]}, expected)

        parameters, expected = self.classes(logits := self.vector()[None])
        tensor = {"name": "logits", "datatype": "FP32", "shape": logits.shape, "data": logits.ravel().tolist()}
        body = json.dumps({"inputs": [tensor], "parameters": parameters}).encode()
        return Question("/v2/models/classify/infer", body, is_right, {"Content-Type": "application/json"})

    def pluck(self, beyond: int = 0) -> Question:
        x, at = self.vector(), self.random.integers(WIDTH)
        return answered("pluck", {"x": x, "at": np.array(at + beyond)}, found=x[at])

    def nearest(self, owner: str | None = None) -> Question:
        q, k = self.vector(), int(self.random.integers(1, 4))
        rows = np.argsort(-(self.table @ q), kind="stable")[:k]
        return answered(f"{owner or self.team}_nearest", {"q": q, "k": k}, rows=rows)

    def listing(self) -> Question:
        own = {"classify", "pluck", f"{self.team}_nearest", f"{self.team}_shifted"}
        return getting("/v1/functions", lambda reply: {each["name"] for each in reply.json()["functions"]} == own)

    def allowed(self) -> Question:
        makers = [self.classify, self.pluck, self.nearest, self.classify_a_file, self.classify_as_a_model, self.listing]
        return self.random.choice(makers, p=[0.4, 0.2, 0.15, 0.1, 0.1, 0.05])()

    def not_allowed(self) -> Question:
        other = self.random.choice([team for team in TEAMS if team != self.team])
        as_a_stranger = AS_MSGPACK | {"Authorization": f"Bearer {key_of('nobody')}"}
        questions = [
            refused(401, "unauthorized", self.classify()._replace(headers=as_a_stranger)),
            refused(403, "forbidden", uploading(f"{other}.bias", self.vector())),
            refused(403, "forbidden", getting("/metrics")),
            refused(404, "function_not_found", self.nearest(other)),
            refused(404, "file_not_found", self.classify_a_file(other)),
            refused(404, "file_not_found", answered("classify", {"logits": {"file": f"private/{self.team}.npy"}})),
            refused(404, "tensor_not_found", answered("pluck", {"x": {"ref": f"{other}.bias"}, "at": 0})),
            refused(422, "invalid_shape", answered("classify", {"logits": self.vector()})),
            refused(422, "invalid_data", self.pluck(beyond=WIDTH)),
        ]
        return questions[self.random.integers(len(questions))]

    def __call__(self, connection: HTTPConnection) -> Outcome:
        return self.ask(connection, self.allowed() if self.random.random() < 0.8 else self.not_allowed())


class Writer(Member):
    """It replaces the upload that a function reads, and expects the next call to see that."""

    has_written = False

    def __call__(self, connection: HTTPConnection) -> Outcome:
        x, bias = self.vector(), self.vector()
        written = self.ask(connection, uploading(f"{self.team}.bias", bias, 200 if self.has_written else 201))
        self.has_written = True
        if written.kind != RIGHT:
            return written
        return self.ask(connection, answered(f"{self.team}_shifted", {"x": x}, y=x + bias))


def run(quick: bool) -> list[Target]:
    print_flags(("--functions", "FILE", "--keys", "FILE", "--api-key", "KEY", "--data", "DIR", "--store", "DIR"))
    members = [Member(team, number) for team in TEAMS for number in range(1, CLIENTS_PER_TEAM)]
    with (
        tempfile.TemporaryDirectory() as folder,
        running_server(*set_up(Path(folder)), "--api-key", key_of("the-owner")) as server,
    ):
        server.client.headers["Authorization"] = f"Bearer {key_of('the-owner')}"
        with (
            repeating(server.port, members) as outcomes,
            repeating(server.port, [Writer(team, 0) for team in TEAMS], pause=0.01) as writes,
        ):
            time.sleep(3 if quick else 30)
        logged = server.log.count(key_of(""))
        return [
            only("Answers and refusals", outcomes),
            reported("Their p99", np.percentile([each.seconds for each in outcomes], 99) * 1e3, " ms"),
            only("Calls just after their function's upload was replaced", writes),
            Target("Keys in the log", "0", str(logged), logged == 0),
            comes_to_rest(server),
        ]

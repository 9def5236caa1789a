"""`stats` and `diff` on real checkpoints, as whole commands and through a server, against a plain NumPy script."""

import compileall
import json
import math
import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import save_file

from benchmarks.report import Target, at_least, at_most, print_table, under
from benchmarks.rig import CACHE, ROOT, Findings, Options, check_answer, median_ratio, take_turns
from harness.servers import Server, running_server

SMOL, BERT = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilbert-base-uncased"
TUNED = f"{BERT}-finetuned-sst-2-english"
MODELS = (CACHE / "models").resolve()  # as the paths of its downloads are
CASES = {
    "stats, SmolLM2": [SMOL],
    "stats, DistilBERT": [BERT],
    "stats, DistilBERT fine-tuned": [TUNED],
    "diff, the two DistilBERTs": [BERT, TUNED],
    "diff, SmolLM2 with itself": [SMOL, SMOL],
}
SERVED = {"stats, SmolLM2": 3, "diff, the two DistilBERTs": 1}  # with the least ratio to the script's speed
MORE_TENSORS = "ten times the tensors"
COLUMNS = ("Command", "opserve, s", "NumPy, s", "Times its speed", "opserve, MiB", "NumPy, MiB")
# The script takes norms and places edges in float32.
TOLERANCES = {"relativeError": 2e-2, "mean": 1e-2, "std": 1e-2}


class Finished(NamedTuple):
    seconds: float
    peak_mib: float
    rows: dict[str, dict[str, Any]]


def checkpoint_of(model: str) -> str:
    return hf_hub_download(model, "model.safetensors", local_dir=MODELS / model)


def against_numpy(case: str, turns: dict[str, list[Any]]) -> tuple[dict[str, list[float]], tuple, list[Target]]:
    """The seconds of each turn of two commands, their row under `COLUMNS`, and their targets."""
    seconds = {name: [turn.seconds for turn in each] for name, each in turns.items()}
    ratio = median_ratio(seconds["numpy"], seconds["opserve"])
    peaks = [max(turn.peak_mib for turn in each) for each in turns.values()]
    targets = [at_least(f"Over NumPy: {case}", ratio, 1), under(f"Memory: {case}", peaks[0], 300, " MiB")]
    return seconds, (case, *map(median, seconds.values()), ratio, *peaks), targets


def _run(*words: object) -> Finished:
    """A child's peak starts from its parent's size, so a small process stands between."""
    report = "import resource, subprocess, sys; subprocess.run(sys.argv[1:]); print(resource.getrusage(-1).ru_maxrss)"
    started = perf_counter()
    printed = subprocess.check_output([sys.executable, "-S", "-c", report, sys.executable, *map(str, words)], cwd=ROOT)
    seconds, (document, peak) = perf_counter() - started, printed.splitlines()
    return Finished(seconds, int(peak) / 1024, {row.pop("name"): row for row in json.loads(document)["arrays"]})


def _ask(server: Server, route: str, paths: list[str]) -> Finished:
    files = [{"file": str(Path(path).relative_to(MODELS))} for path in paths]
    started = perf_counter()
    reply = server.client.post(route, json=files[0] if len(files) == 1 else dict(zip("ab", files, strict=True)))
    rows = reply.raise_for_status().json()["arrays"]
    return Finished(perf_counter() - started, math.nan, {row.pop("name"): row for row in rows})


def _check(case: str, ours: Finished, theirs: Finished) -> None:
    for name, row in theirs.rows.items():
        if not row:
            check_answer(f"{case}, {name}", ours.rows[name]["verdict"] == "equal", True)
        for key, expected in row.items():
            got = ours.rows[name][key]
            if key == "histogram":  # an element on an edge may go either way
                got, expected = np.abs(np.cumsum(got) - np.cumsum(expected)).max() <= 2e-2 * sum(got), True
            check_answer(f"{case}, {key} of {name}", got, expected, TOLERANCES.get(key, 2e-7))


def _growth(options: Options) -> list[Target]:
    targets = []
    with TemporaryDirectory() as folder:
        paths = {count: f"{folder}/{count}.safetensors" for count in (500, 5000)}
        for count, path in paths.items():
            save_file({f"layers.{n}.weight": np.arange(4096, dtype=np.float32) + n for n in range(count)}, path)
        for command, sides in ("stats", 1), ("diff", 2):
            words = {str(count): ["-m", "service", command, "--json", *[path] * sides] for count, path in paths.items()}
            turns = take_turns({count: partial(_run, *each) for count, each in words.items()}, options.rounds)
            few, many = ([turn.seconds for turn in each] for each in turns.values())
            targets.append(at_most(f"Time of {command}, with {MORE_TENSORS}", median_ratio(many, few), 12))
    return targets


def _served(options: Options, raw: dict[str, Any]) -> list[Target]:
    rows, targets = [], []
    for case, least in SERVED.items():
        route = f"/v1/{case.partition(',')[0]}"
        if not options.wants(name := f"/v1/{case}"):
            continue
        paths = list(map(checkpoint_of, CASES[case]))
        with running_server("--data", MODELS) as server:
            contenders = {
                "opserve": partial(_ask, server, route, paths),
                "numpy": partial(_run, "benchmarks/peers/survey.py", *paths),
            }
            _check(name, *(run() for run in contenders.values()))
            turns = take_turns(contenders, options.rounds)
        raw[name] = seconds = {side: [turn.seconds for turn in each] for side, each in turns.items()}
        ratio = median_ratio(seconds["numpy"], seconds["opserve"])
        rows.append((name, *map(median, seconds.values()), ratio))
        targets.append(at_least(f"Over NumPy: {name}", ratio, least))
    if rows:
        print_table(("Request", *COLUMNS[1:4]), rows)
    return targets


def measure(options: Options) -> Findings:
    rows, targets, raw = [], [], {}
    compileall.compile_dir(ROOT / "service", quiet=1)  # as an install does, and has done for NumPy
    for case, models in CASES.items():
        if not options.wants(case):
            continue
        paths = list(map(checkpoint_of, models))
        contenders = {
            "opserve": partial(_run, "-m", "service", case.partition(",")[0], "--json", *paths),
            "numpy": partial(_run, "benchmarks/peers/survey.py", *paths),
        }
        _check(case, *(run() for run in contenders.values()))  # which also brings the files into memory
        raw[case], row, found = against_numpy(case, take_turns(contenders, options.rounds))
        rows.append(row)
        targets += found
    print_table(COLUMNS, rows)
    targets += _served(options, raw)
    if options.wants(MORE_TENSORS):
        targets += _growth(options)
    return Findings(targets, raw)

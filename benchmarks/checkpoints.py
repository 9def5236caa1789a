"""`opserve eval` writing checkpoints, as whole commands, against a plain NumPy script."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import NamedTuple

import ml_dtypes  # noqa: F401 - it teaches NumPy the name bfloat16
from safetensors import safe_open
from safetensors.numpy import save_file

from benchmarks.report import at_most, print_table
from benchmarks.rig import CACHE, ROOT, Findings, Options, check_answer, median_ratio, sample, take_turns
from benchmarks.surveys import BERT, COLUMNS, SMOL, TUNED, against_numpy, checkpoint_of

CASES = {
    "average, the two DistilBERTs": [BERT, TUNED],
    "average, SmolLM2 with itself": [SMOL, SMOL],
    "to bfloat16, DistilBERT": [BERT],
}
GROWTH = "ten times the tensors"
WITH_BYTECODE = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # as an installed package has it


class Finished(NamedTuple):
    seconds: float
    peak_mib: float


def _run(output: Path, *words: object) -> Finished:
    """A child's peak starts from its parent's size, so a small process stands between."""
    report = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True);"
        "print(resource.getrusage(-1).ru_maxrss)"
    )
    output.unlink(missing_ok=True)
    started = perf_counter()
    command = [sys.executable, "-S", "-c", report, sys.executable, *map(str, words)]
    peak = subprocess.check_output(command, cwd=ROOT, env=WITH_BYTECODE)
    return Finished(perf_counter() - started, int(peak) / 1024)


def _ours(output: Path, paths: list[str]) -> Finished:
    expression = "(a + b) / 2" if paths[1:] else 'cast(a, datatype="bfloat16")'
    inputs = [f"{name}={path}/{{n}}" for name, path in zip("ab", paths, strict=False)]
    flags = ["--floats", "--common", "--copy-rest", "--output", output]
    return _run(output, "-m", "service", "eval", expression, *inputs, *flags)


def _theirs(output: Path, paths: list[str]) -> Finished:
    return _run(output, "benchmarks/peers/checkpoint.py", output, *paths)


def _checked(case: str, folder: Path, paths: list[str]) -> dict[str, partial[Finished]]:
    """The contenders, once they have written the same. That also brings the files into memory."""
    outputs = folder / "ours.safetensors", folder / "theirs.safetensors"
    contenders = {"opserve": partial(_ours, outputs[0], paths), "numpy": partial(_theirs, outputs[1], paths)}
    for run in contenders.values():
        run()
    ours, theirs = (safe_open(each, "np") for each in outputs)
    check_answer(case, (ours.keys(), ours.metadata()) == (theirs.keys(), theirs.metadata()), True)
    for name in theirs.keys():  # noqa: SIM118 - it is no dict
        got, expected = ours.get_tensor(name), theirs.get_tensor(name)
        check_answer(f"{case}, {name}", got, expected.astype(got.dtype), 0)  # NumPy widens a bfloat16 over an int
    return contenders


def _growth(options: Options, folder: Path) -> dict[str, list[float]]:
    contenders = {}
    for count in options.size(500), 10 * options.size(500):
        path = folder / f"{count}.safetensors"
        values = sample(64 * 64).reshape(64, 64)
        save_file({f"layers.{index}.weight": values + index for index in range(count)}, path)
        contenders[f"{count} tensors"] = _checked(GROWTH, folder, [str(path)] * 2)["opserve"]
    return {name: [turn.seconds for turn in each] for name, each in take_turns(contenders, options.rounds).items()}


def measure(options: Options) -> Findings:
    rows, targets, raw = [], [], {}
    with TemporaryDirectory(dir=CACHE) as folder:
        for case, models in CASES.items():
            if not options.wants(case):
                continue
            contenders = _checked(case, Path(folder), list(map(checkpoint_of, models)))
            raw[case], row, found = against_numpy(case, take_turns(contenders, options.rounds))
            rows.append(row)
            targets += found
        print_table(COLUMNS, rows)
        if options.wants(GROWTH):
            seconds = raw[GROWTH] = _growth(options, Path(folder))
            print_table(("Average of", "opserve, s"), [(name, median(each)) for name, each in seconds.items()])
            few, many = seconds.values()
            targets.append(at_most(f"Time for {GROWTH}", median_ratio(many, few), 12, " times"))
    return Findings(targets, raw)

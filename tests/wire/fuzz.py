"""Coverage-guided fuzzing of a decoder, on through planning and running the job. It needs `pip install atheris`.

    python -m tests.wire.fuzz msgpack /tmp/corpus -max_total_time=300

The corpus folder keeps what was learned, and any input that crashes. Further flags go to libFuzzer.
"""

import argparse
import asyncio
import sys
import warnings
from pathlib import Path
from random import Random

import atheris

with atheris.instrument_imports(include=["service"]):
    from tests.wire.mutations import WORDS, mutate_document
    from tests.wire.targets import TARGETS, is_accepted


def fuzz(target: str, corpus: Path, flags: list[str]) -> None:
    def mutate(data: bytes, max_size: int, seed: int) -> bytes:
        random = Random(seed)
        well_formed = mutate_document(target, data, random) if random.random() < 0.7 else None
        mutated: bytes = well_formed or atheris.Mutate(data, max_size)
        return mutated[:max_size]

    inputs, words = corpus / target, corpus / "words"
    inputs.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(TARGETS[target].seeds):
        (inputs / f"seed{index}").write_bytes(seed)
    words.write_text("".join(f'"{word}"\n' for word in WORDS if "\\" not in word))
    defaults = [f"-dict={words}", f"-artifact_prefix={inputs}-", "-max_len=6000", "-timeout=20", "-print_final_stats=1"]
    warnings.simplefilter("error")  # as in the tests: NumPy only warns of a cast that gives nonsense
    with asyncio.Runner() as runner:
        atheris.Setup(
            [sys.argv[0], str(inputs), *defaults, *flags],
            lambda data: is_accepted(runner, target, data),
            custom_mutator=mutate,
        )
        atheris.Fuzz()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("flags", nargs=argparse.REMAINDER)
    fuzz(**vars(parser.parse_args()))

"""Python environments apart from the one that the tests run in."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def environment(folder: Path, *requirements: object, python: object = sys.executable, **variables: object) -> Path:
    """The `bin` of a new one. `requirements` are words for `uv pip install`."""
    env = os.environ | {name: str(value) for name, value in variables.items()}
    for words in ("venv", "--python", python, folder), ("pip", "install", "--python", folder, *requirements):
        subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, words)], env=env, check=True)
    return folder / "bin"

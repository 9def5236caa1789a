"""A TypeScript client generated from openapi/ compiles, and gets right answers."""

import json
import subprocess
from pathlib import Path

PROJECT = Path(__file__).parent / "generated"


def test_a_generated_typescript_client(server):
    for command in (
        "npm ci --no-audit --no-fund",
        "node_modules/.bin/openapi-typescript ../../openapi/openapi.json --output build/schema.d.ts",
        "node_modules/.bin/tsc",
    ):
        subprocess.run(command.split(), cwd=PROJECT, check=True)
    assert json.loads(subprocess.check_output(["node", "build/call.js", server.url], cwd=PROJECT)) == {
        "counted": {"dtype": "int64", "shape": [2], "data": [1, 2]},
        "total": [3, "NaN"],
        "name": "imin",
        "refused": ["invalid_axis", "dimensions"],
    }

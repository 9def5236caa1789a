"""The walk-through and the guides on real data, each in a new environment that has only what the page installs.

The models are downloaded from Hugging Face.
"""

import shlex
import sys
from contextlib import chdir

import pytest

from interop.environments import ROOT, environment
from tests.compatibility import programs

THIS = "interop/test_guides.py"
OF_ONE_PYTHON = pytest.mark.skipif(sys.version_info[:3] != (3, 11, 7), reason="its data is Python 3.11.7's docstrings")


def follow(page, server, folder):
    """Gives the environment's `bin`. uv stands in for venv and pip, which would take minutes."""
    (install,) = programs.blocks(page, "sh")
    requirements = shlex.split(install.partition("pip install")[2])
    with chdir(ROOT):
        installed = environment(folder / ".venv", "--constraint", "requirements/dev.txt", *requirements)
    (folder / "examples").symlink_to(ROOT / "examples")
    programs.check(programs.as_run_by(THIS, page), server, folder, installed)
    return installed


@pytest.mark.parametrize(
    "page",
    [
        "docs/walk-through.md",
        "docs/guides/map-sea-temperatures.md",
        pytest.param("docs/guides/search-embeddings.md", marks=OF_ONE_PYTHON),
        pytest.param("docs/guides/serve-functions.md", marks=OF_ONE_PYTHON),
    ],
)
def test_a_page_prints_what_is_shown(page, server, tmp_path):
    follow(page, server, tmp_path)


def test_real_checkpoints_give_what_is_shown(server, tmp_path):
    installed = follow("docs/guides/audit-a-checkpoint.md", server, tmp_path)
    (audit,) = (each for each in programs.blocks_in((ROOT / "README.md").read_text()) if each.subject == THIS)
    programs.check({"language": "console", "code": audit.code}, server, tmp_path, installed)

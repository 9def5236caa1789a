"""How a missing optional dependency is found."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest

from service.core import extras
from service.core.errors import Refusal

DECLARED = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]


def test_the_table_has_each_extra_and_all_that_it_installs():
    declared = DECLARED["optional-dependencies"]
    assert extras.MODULES.keys() == declared.keys() - {"all"}
    for extra in (
        "zarr",
        "netcdf",
        "gguf",
        "parquet",
        "s3",
        "plot",
        "fast",
    ):  # the other two are extras of other packages
        names = {re.match(r"[\w-]+", requirement)[0].replace("-", "_") for requirement in declared[extra]}
        assert set(extras.MODULES[extra]) == names


@pytest.mark.parametrize("module", ["no_such_module", "no_such_package.part"])
def test_a_missing_module_is_refused_with_the_command_that_installs_it(monkeypatch, module):
    monkeypatch.setitem(extras.MODULES, "s3", ("json", module))
    monkeypatch.setattr(extras, "is_installed", extras.is_installed.__wrapped__)
    with pytest.raises(Refusal) as refusal:
        extras.require("s3", "This")
    command = shlex.split(refusal.value.detail.partition(": ")[2])
    assert command == ["pip", "install", *sorted(DECLARED["optional-dependencies"]["s3"])]

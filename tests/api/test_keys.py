"""The file of --keys, and `opserve key`."""

import subprocess
import sys

import pytest

from service.api.access import guard_for
from service.api.callers import OWNER, Caller
from service.api.keys import digest_of
from service.core.errors import Refusal
from service.settings import Settings

ENTRY = f'[a]\nsha256 = "{digest_of(b"sesame").hex()}"\n'


@pytest.fixture
def file(tmp_path):
    return tmp_path / "keys.toml"


def bearing(key):
    return {b"authorization": f"Bearer {key}".encode(), b"host": b"any.example"}


def opserve(*words):
    return subprocess.run([sys.executable, "-m", "service", *words], capture_output=True, text=True, check=False)


def test_the_command_prints_an_entry_that_lets_its_key_in_and_does_not_hold_it(file):
    made = opserve("key", "search", "--files", "é/", "--files", "b", "--uploads", "s.", "--functions", "*", "--metrics")
    key = made.stderr.split()[-1]
    assert key not in made.stdout
    file.write_text(ENTRY.strip() + made.stdout)
    guard = guard_for(Settings(keys=file, host="0.0.0.0", api_key="all"))
    assert guard.check(bearing(key)) == Caller("search", ("é", "b"), "s.", frozenset("*"), True)
    assert guard.check(bearing("sesame")) == Caller("a")
    assert guard.check(bearing("all")) is OWNER
    for wrong in "", key[:-1], digest_of(b"sesame").hex():
        with pytest.raises(Refusal, match="Authorization"):
            guard.check(bearing(wrong))


def test_keys_let_a_server_listen_beyond_loopback(file):
    file.write_bytes(b"\xef\xbb\xbf" + ENTRY.replace("\n", "\r\n").encode())
    assert guard_for(Settings(keys=file, host="0.0.0.0")).check(bearing("sesame")).name == "a"


def test_an_empty_variable_does_not_leave_the_server_open(monkeypatch):
    monkeypatch.setenv("OPSERVE_KEYS", "")
    with pytest.raises(ValueError, match="OPSERVE_KEYS is empty"):
        Settings()


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, "no keys"),
        ("# none\n", 1, "no keys"),
        ("\nmetrics = true", 2, "belongs under"),
        ("\n[a]\nmetrics = true", 2, "64 hexadecimal"),
        ('[a]\nsha256 = "sesame"', 2, "64 hexadecimal"),
        (ENTRY.replace("[a]", '["a b"]'), 1, "not a name"),
        (ENTRY + ENTRY, 3, "not valid TOML"),
        (ENTRY + ENTRY.replace("[a]", "[b]"), 4, "also the digest of 'a'"),
        (f'[a]\nsha256 = "{digest_of(b"").hex()}"', 2, "an empty key"),
        (f'[a]\nsha256 = "{digest_of(b"all").hex()}"', 2, "--api-key"),
        (ENTRY + 'file = ["x"]', 3, "no field 'file'"),
        (ENTRY + 'files = "x/"', 3, "a list"),
        (ENTRY + 'metrics = "no"', 3, "true or false"),
        (ENTRY + 'files = [\n"x",\n]\nfunctions = [\n"known",\n"other",\n]', 6, "no function 'other'"),
        *((ENTRY + f'files = ["{each}"]', 3, "not a folder") for each in ("", "/", "/a", "a//b", "a/../b", "a*", ".a")),
        *((ENTRY + f"uploads = {each}", 3, "uploads must") for each in ('""', '"a"', '"a/."', '["a."]')),
    ],
)
def test_a_fault_is_told_with_its_line(file, text, line, cause):
    file.write_text(text)
    with pytest.raises(Refusal, match=rf"line {line}\b") as refused:
        guard_for(Settings(keys=file, api_key="all"), ["known"])
    assert cause in refused.value.detail
    assert "sesame" not in refused.value.detail


@pytest.mark.slow
def test_a_fault_stops_the_start_in_one_line(file):
    file.write_text(ENTRY + "files = 1")
    stopped = opserve("serve", "--port", "0", "--keys", file)
    assert stopped.returncode == 1
    assert stopped.stderr == f'opserve: {file}, line 3: files must be a list of text, or "*" for all.\n'

import pytest
from pydantic import ValidationError

from service import settings
from service.settings import Settings


@pytest.mark.parametrize(
    ("text", "nbytes"),
    [("256MiB", 2**28), ("1.5 gib", 3 * 2**29), ("512Mi", 2**29), ("2MB", 2_000_000), ("1000", 1000)],
)
def test_sizes(monkeypatch, text, nbytes):
    monkeypatch.setenv("OPSERVE_MAX_BODY", text)
    assert Settings().max_body == nbytes


@pytest.mark.parametrize("text", ["1,5GiB", "-1", "1e6", "lots", "5 MiB each"])
def test_a_size_is_never_half_read(text):
    with pytest.raises(ValidationError, match="such as 256MiB"):
        Settings(max_body=text)


@pytest.mark.parametrize(("limit", "memory"), [(None, 2**31), (2**30, 2**29), (2**40, 2**31)])
def test_memory_defaults_to_at_most_half_the_containers(monkeypatch, limit, memory):
    monkeypatch.setattr(settings, "memory_limit", lambda: limit)
    assert Settings().memory == memory


def test_a_flag_overrides_its_variable(monkeypatch):
    monkeypatch.setenv("OPSERVE_PORT", "1")
    monkeypatch.setenv("OPSERVE_CORS_ORIGIN", "https://a.example, https://b.example")
    given = Settings(port="2")
    assert (given.port, given.cors_origin) == (2, ["https://a.example", "https://b.example"])

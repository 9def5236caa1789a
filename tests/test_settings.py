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


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "::ffff:192.0.2.1", "box.example"])
def test_beyond_loopback_takes_a_key_or_no_auth(host):
    with pytest.raises(ValidationError, match=r"OPSERVE_API_KEY.*--no-auth"):
        Settings(host=host)
    assert Settings(host=host, api_key="k").key == "k"
    assert Settings(host=host, no_auth=True).key == ""


@pytest.mark.parametrize("host", ["127.0.0.1", "127.8.0.1", "::1", "localhost"])
def test_loopback_takes_no_key(host):
    assert Settings(host=host).key == ""


@pytest.mark.parametrize("empty", ["", "  ", "\n"])
def test_an_empty_key_is_never_taken_for_none(monkeypatch, empty):
    with pytest.raises(ValidationError, match="is empty"):
        Settings(api_key=empty)
    monkeypatch.setenv("OPSERVE_API_KEY", empty)
    with pytest.raises(ValidationError, match="is empty"):
        Settings()
    assert Settings(no_auth=True).key == ""
    assert Settings(api_key="k", no_auth=True).key == "k"


@pytest.mark.parametrize("name", ["https://a.example", "*.example", "a.example/x"])
def test_an_allowed_host_is_a_name(name):
    with pytest.raises(ValidationError, match="expected a name"):
        Settings(allowed_host=name)


@pytest.fixture
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a/.b").mkdir(parents=True)
    (tmp_path / "link").symlink_to("a")
    (tmp_path / "a/.link").symlink_to("new")


@pytest.mark.parametrize(
    ("store", "data"),
    [("a", "a"), ("a/new/er", "a"), ("a", "a/.b"), ("link/new", "a"), ("a/.link", "a"), ("a/.b/new", "a/.b")],
)
def test_the_store_may_not_overlap_the_data(folders, store, data):
    with pytest.raises(ValidationError, match="overlap") as refused:
        Settings(store=store, data=data, api_key="sesame")
    assert "sesame" not in str(refused.value)


@pytest.mark.parametrize(("store", "data"), [(".store", "."), ("a/.b/new", "link"), ("ab", "a"), ("a", "s3://a")])
def test_a_store_that_is_apart_or_hidden_is_fine(folders, store, data):
    assert Settings(store=store, data=data).store.name

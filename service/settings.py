"""Every setting. Each is a flag of `opserve serve` and an OPSERVE_* variable."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    DirectoryPath,
    Field,
    FilePath,
    PlainValidator,
    SecretStr,
    TypeAdapter,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from service.core.addresses import authority, is_loopback
from service.core.sizes import GIB, KIB, MIB, TIB, read_size, short_size
from service.core.solo import INLINE_BELOW, SCRATCH_QUOTA
from service.kernels.stand_ins import Kernels
from service.machine import memory_limit, usable_cpus

_AS_SIZE = BeforeValidator(read_size)

Size = Annotated[int, _AS_SIZE]
Seconds = Annotated[float, Field(ge=0, le=10**7)]
_AS_LIST = BeforeValidator(lambda value: value.replace(",", " ").split() if isinstance(value, str) else value)


def _origin(text: str) -> str:
    """As a browser writes it."""
    return text.lower().rstrip("/")


def _host_name(text: str) -> str:
    if text == "*":
        return text
    if not (found := authority(text)):
        raise ValueError("expected a name such as opserve.example.com, or *")
    return found.name


Origins = Annotated[list[Annotated[str, AfterValidator(_origin)]], NoDecode, _AS_LIST]
HostNames = Annotated[list[Annotated[str, AfterValidator(_host_name)]], NoDecode, _AS_LIST]

DataAuth = Literal["keys", "anonymous", "machine"]


def _folder_or_bucket(value: object) -> Path | str | None:
    if isinstance(value, str) and re.match(r"[A-Za-z0-9]+://", value):
        if not re.fullmatch(r"s3://[A-Za-z0-9._-]+(/.*)?", value):
            raise ValueError("expected a folder, or s3://bucket/prefix")
        return value
    return None if value is None else TypeAdapter(DirectoryPath).validate_python(value)


def _prefix(path: str) -> str:
    if not re.fullmatch(r"(/[A-Za-z0-9_~-][A-Za-z0-9._~-]*)*/?", path):
        raise ValueError("expected a path such as /opserve")
    if f"{path}/".startswith(("/v1/", "/v2/", "/docs/", "/health/", "/metrics/", "/openapi.json/")):
        raise ValueError("one of opserve's own routes starts so, and the two could not be told apart")
    return path.rstrip("/")


def _way_down(outer: Path, inner: Path) -> Path | None:
    """The path from one folder to another that is in it, by whatever links, mounts or letter case each is named."""
    inner = inner.resolve()
    for folder in (inner, *inner.parents):
        if folder.exists() and outer.exists() and folder.samefile(outer):
            return inner.relative_to(folder)
    return None


def _overlap(store: Path, data: Path) -> bool:
    """Under --data, names that start with a dot do not exist."""
    if (way := _way_down(data, store)) is not None:
        return not any(part.startswith(".") for part in way.parts)
    return _way_down(store, data) is not None


def _default_memory() -> int:
    return min(2 * GIB, (memory_limit() or 4 * GIB) // 2)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="OPSERVE_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    host: str = Field("127.0.0.1", description="The address to listen on. Beyond loopback it needs a key.")
    port: int = Field(8000, ge=0, le=65535, description="The port to listen on.")
    root_path: Annotated[str, AfterValidator(_prefix)] = Field(
        "", description="The prefix under which a proxy offers the server, such as /opserve. It may strip it or not."
    )
    workers: int = Field(1, ge=1, description="Processes. They share out --threads and --memory.")
    threads: int = Field(
        default_factory=usable_cpus, ge=1, description="Worker threads. Default: the CPUs that the process may use."
    )
    kernels: Kernels | None = Field(
        None,
        description="Which kernels compute: compiled or numpy. Default: compiled if the fast extra is installed.",
    )
    inline_below: int = Field(
        INLINE_BELOW, ge=0, description="Work of fewer element visits runs on the event loop. 0 sends all to the pool."
    )
    no_fast_path: bool = Field(False, description="Send every request through FastAPI. Only the speed changes.")

    max_body: Size = Field(256 * MIB, description="The largest body that is held whole, after decompression.")
    max_values: int = Field(
        1_000_000, ge=0, description="The most values that are not raw bytes, in one body or one JSON reply."
    )
    max_output: Size = Field(256 * MIB, description="The most bytes of tensors in one reply.")
    max_stream: Size = Field(TIB, description="The largest body that is folded or stored as it arrives.")
    memory: Size = Field(
        default_factory=_default_memory,
        gt=0,
        description="Bytes for all requests in flight. Default: 2GiB, or half the container's limit if that is less.",
    )
    max_queue: int = Field(1024, ge=0, description="The most requests that wait for a worker thread.")

    timeout: Seconds = Field(60, gt=0, description="Seconds allowed for a request's work, from the end of its body.")
    long_timeout: Seconds = Field(3600, gt=0, description="The same, for a request that asks for progress events.")
    idle_timeout: Seconds = Field(30, gt=0, description="Seconds that a client may stall, sending or reading.")
    min_rate: Size = Field(64 * KIB, description="Bytes a second that a client must average after --idle-timeout.")
    keep_alive: Seconds = Field(75, description="Seconds that a connection may rest between requests.")
    drain_delay: Seconds = Field(0, description="Seconds of serving with readiness off, after SIGTERM.")
    drain_timeout: Seconds | None = Field(
        None, description="Seconds for begun requests to finish once the port has closed. Default: --timeout."
    )

    api_key: SecretStr | None = Field(
        None, description="Require Authorization: Bearer with this key, which has all rights."
    )
    keys: FilePath | None = Field(None, description="A TOML file with a key for each caller, and what each may do.")
    no_auth: bool = Field(False, description="Start with no key even beyond loopback. A key that is given still holds.")
    allowed_host: HostNames = Field(
        [], description="Names, or *, by which a server with no key may be called: repeated, or with commas."
    )
    ssl_certfile: FilePath | None = Field(None, description="Serve TLS with this certificate chain.")
    ssl_keyfile: FilePath | None = Field(None, description="The certificate's private key, if in a file of its own.")
    ssl_keyfile_password: SecretStr | None = Field(None, description="The private key's password.")
    cors_origin: Origins = Field([], description="Origins whose pages may call the server: repeated, or with commas.")

    access_log: bool = Field(False, description="Log one line for each request.")
    log_level: Literal["debug", "info", "warning", "error"] = Field("info", description="The least level to log.")

    store: Path | None = Field(None, description="Turn uploads on, and keep them in this folder.")
    store_quota: Size = Field(16 * GIB, description="The most bytes of all uploads together.")
    scratch: Path | None = Field(
        None, description="Where work may copy an input that it needs in another order. Default: the temporary folder."
    )
    scratch_quota: Size = Field(SCRATCH_QUOTA, description="The most bytes of all those copies together.")
    data: Annotated[Path | str | None, PlainValidator(_folder_or_bucket)] = Field(
        None, description="Serve the array files in this folder, or under s3://bucket/prefix. It is only read."
    )
    data_auth: DataAuth = Field(
        "keys", description="For S3: keys from the AWS_* variables, anonymous, or machine for the machine's role."
    )
    functions: FilePath | None = Field(None, description="Serve the functions in this TOML file.")
    scheduler: str | None = Field(None, description="The address of a Dask scheduler, for reductions of large files.")
    distribute_above: Size = Field(GIB, description="The size from which a file is reduced on the Dask cluster.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.ssl_keyfile and not self.ssl_certfile:
            raise ValueError("--ssl-keyfile needs --ssl-certfile")
        if self.store and isinstance(self.data, Path) and _overlap(self.store, self.data):
            raise ValueError(
                "--store and --data overlap, so uploads would mix with the files that are only read. Keep them apart, "
                "or give the store a name inside --data that starts with a dot, such as .store."
            )
        return self

    @model_validator(mode="after")
    def _not_open_by_mistake(self) -> Self:
        if self.has_keys or self.no_auth:
            return self
        if "OPSERVE_KEYS" in os.environ:
            raise ValueError("OPSERVE_KEYS is empty. Name a file of keys, or give --no-auth to serve without any.")
        # Other empty variables count as absent. This one is most likely a secret that failed to arrive.
        if self.api_key is not None or "OPSERVE_API_KEY" in os.environ:
            raise ValueError("--api-key or OPSERVE_API_KEY is empty. Give a key, or --no-auth to serve without one.")
        if not is_loopback(self.host):
            raise ValueError(
                f"--host {self.host} is beyond loopback, and there is no key. Set OPSERVE_API_KEY, or give --no-auth "
                "(OPSERVE_NO_AUTH=true) to let anyone who can reach the port use the server."
            )
        return self

    @property
    def key(self) -> str:
        """Empty if there is none."""
        return self.api_key.get_secret_value().strip() if self.api_key else ""

    @property
    def has_keys(self) -> bool:
        return bool(self.key or self.keys)

    @property
    def threads_each(self) -> int:
        return max(self.threads // self.workers, 1)

    @property
    def memory_each(self) -> int:
        return self.memory // self.workers


def shown_default(name: str) -> str | None:
    """A setting's default as a user would type it, if it has a fixed one."""
    field = Settings.model_fields[name]
    if field.default_factory or field.default in (None, [], ""):
        return None
    return short_size(field.default) if _AS_SIZE in field.metadata else str(field.default).lower()

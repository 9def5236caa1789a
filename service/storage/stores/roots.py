"""The store that --data, or a name on the command line, stands for."""

from pathlib import Path

from service.core.errors import Refusal, show
from service.core.extras import require
from service.storage.stores.disk import DiskEntry
from service.storage.stores.store import Entry

S3 = "s3://"


def local_root(folder: Path, name: str = "", *, confined: bool = True) -> Entry:
    folder = folder.resolve()
    return DiskEntry(str(folder), name, folder if confined else None)


def s3_root(url: str, auth: str, name: str = "", *, confined: bool = False) -> Entry:
    """No request is made yet, so a server starts even while its store is down."""
    require("s3", "S3")
    from service.storage.stores.s3 import S3Entry  # noqa: PLC0415
    from service.storage.stores.s3_client import Bucket, has_keys  # noqa: PLC0415

    if auth == "keys" and not has_keys():
        raise Refusal(
            "storage_unavailable",
            f"{show(url)} needs keys. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give --data-auth anonymous "
            "for a public bucket, or --data-auth machine to use the machine's role.",
        )
    bucket, _, prefix = url.removeprefix(S3).partition("/")
    prefix = prefix.strip("/")
    return S3Entry(Bucket(bucket, auth), prefix, name, prefix if confined else None)


def root_of(data: Path | str, auth: str) -> Entry:
    """What is `confined` has nothing outside it, and no name that starts with a dot."""
    return local_root(data) if isinstance(data, Path) else s3_root(data, auth, confined=True)

"""Listing a folder that has a key which obstore refuses, such as `a//b`. botocore gives keys as they are.

As with obstore, none of its messages is passed on.
"""

import asyncio
import os
from typing import TYPE_CHECKING, Any

import botocore.session  # type: ignore[import-untyped]
from botocore import UNSIGNED
from botocore.config import Config  # type: ignore[import-untyped]
from botocore.exceptions import BotoCoreError, ClientError  # type: ignore[import-untyped]

from service.core.errors import Refusal, show
from service.runtime.requester import requester
from service.storage.stores.s3_client import RETRIES, SILENCE, Bucket, endpoint

if TYPE_CHECKING:
    from obstore import ObjectMeta


def _client(bucket: Bucket) -> Any:
    config = Config(
        signature_version=UNSIGNED if bucket.auth == "anonymous" else "s3v4",
        connect_timeout=SILENCE.total_seconds(),
        read_timeout=SILENCE.total_seconds(),
        retries={"max_attempts": RETRIES},
        defaults_mode="legacy",
    )
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN") if bucket.auth == "keys" else ()
    keys = {name.lower(): os.getenv(name) for name in names}
    region = os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION") or "us-east-1"
    return botocore.session.Session().create_client("s3", region, endpoint_url=endpoint(), config=config, **keys)


def _meta(found: dict[str, Any]) -> "ObjectMeta":
    return {
        "path": found["Key"],
        "size": found["Size"],
        "e_tag": found.get("ETag"),
        "last_modified": found["LastModified"],
        "version": None,
    }


def list_exactly(bucket: Bucket, prefix: str, name: str) -> tuple[list[str], list["ObjectMeta"]]:
    """The folders and the objects at a prefix. Those under its folder of no name are among the objects."""
    check = requester().check

    def listed() -> tuple[list[str], list["ObjectMeta"]]:
        pages = _client(bucket).get_paginator("list_objects_v2").paginate
        folders: list[str] = []
        objects: list[ObjectMeta] = []
        for query in {"Prefix": prefix, "Delimiter": "/"}, {"Prefix": f"{prefix}/"}:
            for page in pages(Bucket=bucket.name, **query):
                check()
                folders += [each["Prefix"].removesuffix("/") for each in page.get("CommonPrefixes", ())]
                objects += map(_meta, page.get("Contents", ()))
        return folders, objects

    try:
        return bucket.ask(name, lambda _: asyncio.to_thread(listed)) or ([], [])
    except (BotoCoreError, ClientError):
        raise Refusal("storage_unavailable", f"The S3 bucket {show(bucket.name)} did not list {show(name)}.") from None

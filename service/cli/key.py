"""`opserve key`."""

import argparse
import json
import secrets
import sys

from service.api.keys import FIELDS, digest_of, read_entry


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the caller's name, for logs and metrics")
    parser.add_argument(
        "--files", action="append", metavar="PATH", help="a folder or file that it may read. Repeat it."
    )
    parser.add_argument("--uploads", metavar="PREFIX", help="how the names start that it may read and write")
    parser.add_argument("--functions", action="append", metavar="NAME", help="a function that it may call. Repeat it.")
    parser.add_argument("--metrics", action="store_true", default=None, help="let it read /metrics")


def handle(flags: argparse.Namespace) -> None:
    """The key goes to standard error, so that `>> keys.toml` stores only its entry."""
    key = f"opserve_{secrets.token_hex(24)}"
    given = vars(flags) | {"sha256": digest_of(key.encode()).hex()}
    entry = {field: given[field] for field in FIELDS if given[field] is not None}
    read_entry(flags.name, entry)
    print(f"The key of {flags.name}, which is shown only this once:\n{key}", file=sys.stderr)
    print(f"\n[{flags.name}]")  # the file's last line may lack its line break
    for field, value in entry.items():
        print(f"{field} = {json.dumps(value, ensure_ascii=False)}")

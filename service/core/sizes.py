"""Byte counts as people write them."""

import re
from fractions import Fraction

from pydantic import ByteSize

KIB, MIB, GIB, TIB = 2**10, 2**20, 2**30, 2**40


def read_size(value: object) -> int:
    """Not pydantic's ByteSize, which ignores what follows a match and so reads 1,5GiB as 1 byte."""
    if match := re.fullmatch(r"\s*([0-9]+(?:\.[0-9]+)?)\s*(?:([kmgtp])(i?))?b?\s*", str(value).lower()):
        number, prefix, binary = match.groups()
        return int(Fraction(number) * (1024 if binary else 1000) ** " kmgtp".index(prefix or " "))
    raise ValueError("expected a size such as 256MiB, or plain bytes")


def short_size(nbytes: int) -> str:
    return ByteSize(nbytes).human_readable().replace(".0", "")


def show_size(nbytes: int) -> str:
    return f"{nbytes} bytes" if nbytes < KIB else f"{short_size(nbytes)} ({nbytes} bytes)"

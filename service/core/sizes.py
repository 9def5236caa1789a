"""Byte counts as people write them."""

from pydantic import ByteSize

KIB, MIB, GIB, TIB = 2**10, 2**20, 2**30, 2**40


def short_size(nbytes: int) -> str:
    return ByteSize(nbytes).human_readable().replace(".0", "")


def show_size(nbytes: int) -> str:
    return f"{nbytes} bytes" if nbytes < KIB else f"{short_size(nbytes)} ({nbytes} bytes)"

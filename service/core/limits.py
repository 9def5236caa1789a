"""Refusals for going past a limit. Each names the size, the limit and its setting."""

from service.core.errors import Refusal
from service.core.sizes import show_size


def check_size(subject: str, nbytes: int, limit: int, setting: str, code: str, advice: str) -> None:
    if nbytes > limit:
        raise Refusal(code, f"{subject} {show_size(nbytes)}, but {setting} is {show_size(limit)}. {advice}")


def check_body(nbytes: int, limit: int) -> None:
    advice = "For a reduction of any size, stream the tensor to POST /v1/ops/{op}."
    check_size("The body takes at least", nbytes, limit, "--max-body", "body_too_large", advice)


def check_stream(nbytes: int, limit: int) -> None:
    check_size("The body takes at least", nbytes, limit, "--max-stream", "stream_too_large", "Send it in parts.")


def check_output(nbytes: int, limit: int) -> None:
    check_size("The result would take", nbytes, limit, "--max-output", "output_too_large", "Ask for it in parts.")


def check_values(subject: str, count: int, limit: int, advice: str) -> None:
    if count > limit:
        raise Refusal("too_many_values", f"{subject} {count} values, but --max-values is {limit}. {advice}")

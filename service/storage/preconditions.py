"""If-Match and If-None-Match, as RFC 9110 has them. A tag may also come without its quotes, as a shell leaves it."""

from typing import NamedTuple

from service.core.errors import Refusal, show


def _names(header: str, e_tag: str | None, *, weakly: bool) -> bool:
    tags = {tag.strip().replace('"', "") for tag in header.split(",")}
    wanted = e_tag and e_tag.strip('"')
    return bool(wanted) and ("*" in tags or wanted in tags or (weakly and f"W/{wanted}" in tags))


class Preconditions(NamedTuple):
    """The two headers, or None for one that is absent. An ETag of None is that of an upload that does not exist."""

    if_match: str | None = None
    if_none_match: str | None = None
    was_read: str | None = None  # the ETag that the request read the upload at, which is an If-Match too

    def check_match(self, name: str, e_tag: str | None) -> None:
        if self.if_match is not None and not _names(self.if_match, e_tag, weakly=False):
            state = f"its ETag is {e_tag}" if e_tag else "it does not exist"
            raise Refusal("precondition_failed", f"If-Match does not hold for the upload {show(name)}: {state}.")

    def has_already(self, e_tag: str | None) -> bool:
        return self.if_none_match is not None and _names(self.if_none_match, e_tag, weakly=True)

    def check_before_writing(self, name: str, e_tag: str | None) -> None:
        self.check_match(name, e_tag)
        if self.was_read not in (None, e_tag):
            detail = f"The upload {show(name)} was replaced or deleted after this request had read it."
            raise Refusal("precondition_failed", f"{detail} Nothing was stored. Send the request again.")
        if self.has_already(e_tag):
            detail = f"If-None-Match does not hold for the upload {show(name)}: it exists, and its ETag is {e_tag}."
            raise Refusal("precondition_failed", detail)


ANYHOW = Preconditions()

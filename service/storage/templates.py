"""A name with `{n}` in it, which stands for one array for each match. `{n}` is any characters, `/` among them."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from service.core.errors import Refusal, show
from service.runtime.requester import requester
from service.storage.arrays import StoredArray
from service.storage.formats.format import Contents
from service.storage.listing import Listed
from service.storage.names import Location, composed, missing, spelling_in
from service.storage.patterns import MOST_MATCHES, natural_order

PLACEHOLDER = "{n}"


class Template(NamedTuple):
    """Its functions may read files, so they are for a thread."""

    name: str
    find: Callable[[], Iterable[str | None]]  # what `{n}` is in each candidate, if that fits
    open_name: Callable[[str], AbstractContextManager[StoredArray]]
    file: str = ""  # if all its matches are in one, the start of their names that leads there
    contents: Contents | None = None  # of that file

    def matches(self) -> list[str]:
        """In natural order."""
        asking, found = requester(), set[str]()
        for match in self.find():
            asking.check()
            if match:
                found.add(match)
            if len(found) > MOST_MATCHES:
                detail = f"{show(self.name)} matches over {MOST_MATCHES:,} arrays, which is the limit."
                raise Refusal("invalid_field", f"{detail} Write more of their names.")
        return sorted(found, key=natural_order)

    def name_of(self, match: str) -> str:
        return self.name.replace(PLACEHOLDER, match)

    def open(self, match: str) -> AbstractContextManager[StoredArray]:
        return self.open_name(self.name_of(match))


def match_in(template: str, name: str) -> str | None:
    """What `{n}` has to be, wherever it stands, for the template to give this name."""
    texts, name = composed(template).split(PLACEHOLDER), composed(name)
    length = (len(name) - sum(map(len, texts))) // (len(texts) - 1)
    match = name[len(texts[0]) :][:length]
    return match if length > 0 and match.join(texts) == name else None


def _distinct(template: str) -> Callable[[str], str | None]:
    """As `match_in`. Two spellings of one name would be one match, and the other array would be passed over."""
    names: dict[str, str] = {}

    def match_of(name: str) -> str | None:
        if (match := match_in(template, name)) and not match.isascii() and names.setdefault(match, name) != name:
            detail = f"{names[match]!a} and {name!a} differ only in how their accents are written."
            raise Refusal("invalid_field", f"{detail} {PLACEHOLDER} cannot tell them apart, so name each in full.")
        return match

    return match_of


def matches_among(template: str, listing: Iterable[tuple[str, Listed]]) -> Iterator[str | None]:
    """A file that cannot be read may hold the array that is meant. So it matches, and is refused when it is opened."""
    parts = template.split("/")
    starts = ["/".join(parts[:count]) for count in range(len(parts), 0, -1)]
    starts = [start for start in starts if PLACEHOLDER in start]
    match_of = _distinct(template)
    for name, listed in listing:
        if listed.is_readable:
            yield match_of(name)
        else:  # a start that ends in {n} would fit any name at all
            fitting = (each for each in starts if each == template or not each.endswith(PLACEHOLDER))
            yield next(filter(None, (match_in(each, name.removesuffix("/")) for each in fitting)), None)


def of_members(name: str, location: Location, contents: Contents) -> Template:
    """All in one open file, so its header is read once, and every match is of one version of it."""
    start, opening = len(name) - len(location.rest), threading.Lock()

    @contextmanager
    def open_name(whole: str) -> Iterator[StoredArray]:
        if (member := spelling_in(contents.members, whole[start:])) is None:
            raise missing(whole, map(location.entry.name_of, filter(None, contents.members)))
        with opening:
            array = contents.open(member)
        yield array

    def find() -> Iterator[str | None]:
        return map(_distinct(location.rest), contents.members)

    return Template(name, find, open_name, name[:start], contents)

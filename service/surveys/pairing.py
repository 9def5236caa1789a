"""Which array of one place `diff` compares with which of the other."""

from collections.abc import Iterable
from typing import NamedTuple

from service.core.errors import Refusal, show
from service.storage.listing import Listed
from service.surveys.places import Place, is_text, label

JOINTS = (".", "/")


class Pair(NamedTuple):
    name: str
    a: Listed | None
    b: Listed | None
    names: tuple[str, ...] = ()  # in A and in B, if they differ

    @property
    def is_text(self) -> bool:
        return bool(self.a and self.b and is_text(self.a) and is_text(self.b))


def without(prefix: str, name: str) -> str:
    """Only whole parts go: "layer1" takes "layer1.w" to "w", and leaves "layer11.w" as it is."""
    if not prefix or not name.startswith(prefix):
        return name
    rest = name[len(prefix) :]
    if prefix[-1].isalnum():
        rest = rest[1:] if rest.startswith(JOINTS) else ""
    return rest or name


def _by_short_name(names: Iterable[str], prefix: str, side: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for name in names:
        if (earlier := found.setdefault(without(prefix, name), name)) != name:
            detail = f"Without the prefix {show(prefix)}, {show(earlier)} and {show(name)} in {side} have one name."
            raise Refusal("invalid_field", f"{detail} Give another prefix, or compare them one by one.", "stripPrefix")
    return found


def paired(a: Place, b: Place, prefix: str) -> list[Pair]:
    """Every array of both is in exactly one pair. One that has no partner keeps its whole name."""
    in_a, in_b = a.arrays(with_extents=False), b.arrays(with_extents=False)
    names_a, names_b = _by_short_name(in_a, prefix, "A"), _by_short_name(in_b, prefix, "B")
    pairs = []
    for short in sorted(names_a.keys() | names_b.keys()):
        if short not in names_b:
            pairs.append(Pair(label(names_a[short], a.name), in_a[names_a[short]], None))
        elif short not in names_a:
            pairs.append(Pair(label(names_b[short], b.name), None, in_b[names_b[short]]))
        else:
            one, other = names_a[short], names_b[short]
            pairs.append(Pair(label(short, a.name), in_a[one], in_b[other], (one, other) if one != other else ()))
    return pairs

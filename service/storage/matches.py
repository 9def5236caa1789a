"""One question, asked once for each match of `{n}`: which they are, their plans, and running them."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Generic, NamedTuple, Protocol, TypeVar

from service.core.dtypes import is_float
from service.core.errors import Refusal, at_field, show
from service.core.labels import UNLABELLED
from service.engine.compile.schedule import Schedule
from service.engine.jobs import Input, Signature, signature_of
from service.runtime.requester import requester
from service.runtime.run import Run
from service.runtime.side_by_side import side_by_side
from service.storage.arrays import ViewedArray, sliced
from service.storage.conventions import readable
from service.storage.flat import FlatArray
from service.storage.formats.format import HoldsText
from service.storage.quantized import check_scaled_once
from service.storage.templates import PLACEHOLDER, Template

T = TypeVar("T")

_NOT_FOUND = {"file": "file_not_found", "ref": "tensor_not_found"}
_OF_THE_REQUEST = ("deadline_exceeded", "overloaded")  # which are no fault of the match that meets them
LEAST_COST = 10**5  # visits, for opening a match and handing it to a thread
KEPT_BYTES = 4096  # for an input that is kept from its planning until it runs


class Planned(Protocol):
    @property
    def schedule(self) -> Schedule: ...


P = TypeVar("P", bound=Planned)


class Varying(NamedTuple):
    """An input with `{n}` in its name."""

    template: Template
    slice: str | None = None
    decode: bool | None = None
    field: str = ""  # where it is in a request
    kind: str = "file"  # or "ref"

    @property
    def name_field(self) -> str:
        return self.field and f"{self.field}.{self.kind}"


class Match(NamedTuple, Generic[P]):
    name: str
    plan: P


@contextmanager
def naming(match: str) -> Iterator[None]:
    """So that a refusal says which match it is about."""
    try:
        yield
    except Refusal as refusal:
        if refusal.code in _OF_THE_REQUEST:
            raise
        raise refusal.within("", f"Where {PLACEHOLDER} is {show(match)}: ") from None


def _can_be_kept(given: Input | Varying, opened: Input) -> bool:
    if not isinstance(given, Varying):
        return True
    assert isinstance(opened, ViewedArray)
    is_in_an_open_file = bool(given.template.contents and given.template.contents.verbatim)
    return is_in_an_open_file and isinstance(opened.base, FlatArray) and opened.base.labels == UNLABELLED


class Matching(Generic[P]):
    """Call `find`, then `plan` for each name, and then `run`. All but `run` may read files, and are for a thread.

    A match is open only while it is planned and while it runs, so few are open at once. But one that is no more than
    places in open files is kept in between, which spares opening it again and two trips to a thread.
    """

    def __init__(
        self, inputs: Sequence[Input | Varying], make_plan: Callable[[list[Input]], P], *, only_floats: bool = False
    ) -> None:
        """The first `Varying` input decides the matches. `make_plan` is called once for each signature."""
        self.first = next(x for x in inputs if isinstance(x, Varying))
        self.matches: list[Match[P]] = []
        self.plans: dict[Signature, P] = {}
        self._kept: dict[str, list[Input]] = {}
        self._inputs, self._make_plan, self._only_floats = inputs, make_plan, only_floats

    def find(self) -> list[str]:
        with at_field(self.first.name_field):
            names = self.first.template.matches()
            if self._only_floats:
                names = list(filter(self._is_float, names))
            if not names:
                what = "float array" if self._only_floats else "array"
                raise Refusal(_NOT_FOUND[self.first.kind], f"No {what} matches {show(self.first.template.name)}.")
        return names

    def _is_float(self, name: str) -> bool:
        requester().check()
        opening = readable(self.first.template.open(name), self.first.decode, with_coordinates=False)
        with naming(name), requester().on_one_of_many():
            try:
                with opening as array:
                    return is_float(array.spec.dtype) and array.labels.codebook is None
            except HoldsText:
                return False

    def plan(self, names: Sequence[str]) -> None:
        """Adds them to `matches`."""
        asking, kept_before = requester(), len(self._kept)
        nbytes = KEPT_BYTES * sum(isinstance(x, Varying) for x in self._inputs)
        for name in names:
            asking.check()
            with naming(name), asking.on_one_of_many(), self.opened(name) as inputs:
                if (plan := self.plans.get(signature := signature_of(inputs))) is None:
                    plan = self.plans[signature] = self._make_plan(inputs)
            self.matches.append(Match(name, plan))
            if (len(self._kept) + 1) * nbytes <= asking.budget / 128 and all(map(_can_be_kept, self._inputs, inputs)):
                self._kept[name] = inputs
        asking.reserve((len(self._kept) - kept_before) * nbytes)

    @contextmanager
    def opened(self, name: str) -> Iterator[list[Input]]:
        with ExitStack() as files:
            inputs = [self._open(x, name, files) if isinstance(x, Varying) else x for x in self._inputs]
            check_scaled_once(inputs)
            yield inputs

    def _open(self, x: Varying, name: str, files: ExitStack) -> Input:
        with at_field(x.name_field):
            try:
                array = files.enter_context(readable(x.template.open(name), x.decode))
            except Refusal as refusal:
                if x is self.first or refusal.code != _NOT_FOUND[x.kind]:
                    raise
                has, lacks = (show(each.template.name_of(name)) for each in (self.first, x))
                detail = (
                    f"There is {has}, but no {lacks}. Every input with {PLACEHOLDER} needs the first one's matches."
                )
                raise Refusal("missing_match", detail) from None
        with at_field(x.field):
            return sliced(array, x.slice)

    @contextmanager
    def _as_planned(self, match: Match[P]) -> Iterator[list[Input]]:
        with self.opened(match.name) as inputs:
            if self.plans.get(signature_of(inputs)) is not match.plan:
                raise Refusal("unreadable_file", "An input changed while it was being read.")
            yield inputs

    async def run(self, run: Run, work: Callable[[Match[P], list[Input], Run], Awaitable[T]], at_once: int) -> list[T]:
        """What `work` gives for each match, in order. It gets the open inputs, and a run that ends when it returns."""

        async def one(index: int, part: Run) -> T:
            match = self.matches[index]
            with naming(match.name):
                inputs = self._kept.pop(match.name, None) or await part.hold(self._as_planned(match))
                return await work(match, inputs, part)

        costs = [match.plan.schedule.visits + LEAST_COST for match in self.matches]
        largest = max(self.matches, key=lambda match: match.plan.schedule.peak_bytes)
        nbytes = largest.plan.schedule.peak_bytes
        if nbytes + run.memory.account.total > run.memory.capacity:
            with naming(largest.name):
                await run.memory.reserve(nbytes)  # which refuses, in the budget's own words
        return await side_by_side(run, one, costs, at_once, nbytes)

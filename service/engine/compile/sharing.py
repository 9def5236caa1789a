"""Let loops over different domains share one pass, if they see the same tensors through different views or reshapes.

The largest loop is the driver, and its domain is cut into spans. Another follows if all that it wants of some tensor
lies in what the driver reads of it.

Take `sum(a)`, `max(a[::2])` and `min(transpose(a), dimensions=[0])`, for an `a` of [1000, 600]. These are three loops,
over [1000, 600], [500, 600] and [600, 1000]. The first is the driver. For its span of rows 200 to 400:

1. those rows of `a` are read once. That is the span's `SharedRead`;
2. the driver sums them;
3. the second loop works out which part of its own domain they are, rows 100 to 200, and takes their maximum;
4. the third does the same for its columns 200 to 400.

If no loop sees `a` plainly, as with `max(a[::2])` and `max(a[1::2])` alone, a driver is made up that only reads.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from service.core.reshapes import Reshape, Route, extended, in_simple_steps, repeats
from service.core.views import View, everything
from service.engine.compile.values import program_for, value_read_by
from service.engine.loops.passes import Follower, Loop, SharedRead
from service.engine.loops.readers import Access, Stored
from service.engine.loops.reshaping import rerouted
from service.engine.loops.tuning import Tuning


def _split(access: Access, stored: Stored) -> tuple[Route, View]:
    """A route to a stored tensor, as whatever comes first, and then the view that is nearest to the tensor."""
    route = access.route
    if route and isinstance(route[-1], View):
        return route[:-1], route[-1]
    return route, everything(stored.spec.shape)


def _can_share(access: Access) -> bool:
    return access.is_direct and not repeats(access.route)


class SharedPass:
    """The loops of one pass, and what they read."""

    def __init__(self, driver: Loop, stored: Mapping[int, Stored]) -> None:
        self.driver, self.stored = driver, stored
        self.followers: list[Follower] = []
        self.unshared: list[Access] = []  # what followers read for themselves, each value once
        self._with_span: dict[int, SharedRead] = {}  # by slot: the part that each span reads
        self._shared: set[int] = set()  # the slots whose part is wanted more than once
        self._others: list[Access] = []  # the rest of what the driver reads
        splits = [(access, *_split(access, stored[access.slot])) for access in driver.program.accesses]
        # The slots that the driver reads through a reshape. Such reads would cut across a shared read.
        self._reshaped = {access.slot for access, outer, _ in splits if outer}
        for access, _, view in splits:
            shared_read = SharedRead(access.slot, view, access.placement)
            is_plain = _can_share(access) and access.slot not in self._reshaped and not view.diagonal_axes
            if is_plain and access.slot not in self._with_span:
                self._with_span[access.slot] = shared_read
            elif is_plain and self._with_span[access.slot] == shared_read:
                self._shared.add(access.slot)
            else:
                self._others.append(access)

    @property
    def loops(self) -> list[Loop]:
        return [self.driver, *(follower.loop for follower in self.followers)]

    @property
    def shared_reads(self) -> tuple[SharedRead, ...]:
        return tuple(shared_read for slot, shared_read in self._with_span.items() if slot in self._shared)

    @property
    def accesses(self) -> list[Access]:
        """Every read that the pass makes along with its spans, in the driver's axes."""
        return [*map(self._access, self._with_span.values()), *self._others]

    def _access(self, shared_read: SharedRead) -> Access:
        layout = self.stored[shared_read.slot].layout.through(shared_read.view)
        return Access(
            shared_read.slot,
            layout.placed_at(shared_read.placement) if shared_read.placement else layout,
            (shared_read.view,),
        )

    def admit(self, loop: Loop) -> bool:
        if loop.must_drive:
            return False
        accesses = [access for access in loop.program.accesses if _can_share(access) and not access.placement]
        for lead in accesses:
            if shared_read := self._with_span.get(lead.slot):
                outer, view = _split(lead, self.stored[lead.slot])
                is_simple = sum(isinstance(step, Reshape) for step in outer) <= 1
                if is_simple and (inside := view.within(shared_read.view)):
                    follower = Follower(loop, shared_read, tuple(in_simple_steps((*outer, view))))
                    return self._admit(follower, accesses, outer, inside)
        return False

    def _admit(self, follower: Follower, shareable: Sequence[Access], outer: Route, inside: View) -> bool:
        """`inside` is what the follower sees of the shared read that it follows."""
        shared_reads, taken, unshared = dict(self._with_span), [], []
        back, placement = inside.inverse(), follower.shared_read.placement
        for access in follower.loop.program.accesses:
            own_outer, view = _split(access, self.stored[access.slot])
            is_in_step = access in shareable and own_outer == outer and access.slot not in self._reshaped
            if is_in_step and back and not view.diagonal_axes:
                shared_reads.setdefault(access.slot, SharedRead(access.slot, back.of(view), placement))
            shared_read = shared_reads.get(access.slot)
            if (
                is_in_step
                and shared_read
                and shared_read.placement == placement
                and view.within(shared_read.view) == inside
            ):
                taken.append(access.slot)
            elif access.layout.reads_once and not (own_outer and access.layout.is_dear):
                unshared.append(access)
            else:
                return False
        self._shared.update(taken)
        self._with_span = shared_reads
        self.unshared += unshared
        self.followers.append(follower)
        return True


def shared_passes(loops: Sequence[Loop], stored: Mapping[int, Stored], tuning: Tuning) -> Iterator[SharedPass]:
    waiting = sorted(
        [*_reading_drivers(loops, stored, tuning), *loops],
        key=lambda loop: (-math.prod(loop.domain), not loop.must_drive),
    )
    while waiting:
        group = SharedPass(waiting.pop(0), stored)
        # One follower may bring the tensor that another is waiting for.
        while len(left := [loop for loop in waiting if not (loop.folds and group.admit(loop))]) < len(waiting):
            waiting = left
        if group.driver.folds or group.followers:
            yield group


def _reading_drivers(loops: Sequence[Loop], stored: Mapping[int, Stored], tuning: Tuning) -> Iterator[Loop]:
    """Loops that only read, for when no loop sees a tensor plainly, but together they want all of it."""
    wanted: defaultdict[tuple[int, View], list[tuple[Access, Loop]]] = defaultdict(list)
    for loop in loops:
        for access in loop.program.accesses:
            if _can_share(access) and not access.placement:
                outer, view = _split(access, stored[access.slot])
                wanted[access.slot, view if outer else everything(view.base)].append((access, loop))
    # Reshapes of several parts of one tensor, as at the edges of a padded `coarsen`, can follow a read of all of it.
    parts = [(slot, view) for slot, view in wanted if view != everything(view.base)]
    part_counts = Counter(slot for slot, _ in parts)
    for slot, view in parts:
        if part_counts[slot] > 1:
            wanted[slot, everything(view.base)] += wanted[slot, view]
    for (slot, view), users in wanted.items():
        reader = rerouted(stored[slot], extended((), view), tuning.gap)
        touched = sum(access.layout.touched_bytes(loop.domain) for access, loop in users)
        is_reshaped = any(_split(access, stored[slot])[0] for access, _ in users)
        is_awkward = is_reshaped and reader.layout.is_dear and not reader.layout.contiguous
        is_read_plainly = any(access.route == reader.accesses[0].route for access, _ in users)
        is_shared = len({loop for _, loop in users}) > 1
        is_all_wanted = touched >= min(reader.layout.touched_bytes(view.shape), reader.spec.nbytes)
        if (is_shared or is_awkward) and is_all_wanted and not (is_read_plainly or view.diagonal_axes):
            yield Loop(view.shape, program_for([value_read_by(reader)]), (), (), tuning)

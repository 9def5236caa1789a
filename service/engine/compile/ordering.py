"""Put tasks in rounds, so that those which read the same tensor run together unless one needs another's result."""

import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import reduce

from service.engine.compile.fusion import Task
from service.graph.expr import in_order_of_need


def connected(tasks: Iterable[Task], keys: Callable[[Task], Iterable[Hashable]]) -> Iterator[list[Task]]:
    """Groups of tasks that are linked by having a key in common, each in the order of its slots."""
    tasks, holders = list(tasks), defaultdict(list)
    for task in tasks:
        for key in keys(task):
            holders[key].append(task)
    grouped: set[Task] = set()
    for task in tasks:
        if task not in grouped:
            group = in_order_of_need(
                [task], lambda each: [other for key in keys(each) for other in holders.pop(key, ())]
            )
            grouped.update(group)
            yield sorted(group, key=lambda each: each.slot)


def _main_slots(task: Task) -> set[int]:
    return {access.slot for access in task.main_accesses}


def in_rounds(tasks: Sequence[Task]) -> Iterator[list[Task]]:
    """The tasks come each after those that it needs. Sets of them are kept as bits, as there may be thousands."""
    by_slot = {task.slot: task for task in tasks}
    followers: dict[Task, list[Task]] = {task: [] for task in tasks}  # those that need its result
    unmet, readers, dependents = Counter[Task](), Counter[int](), dict.fromkeys(tasks, 0)
    for task in reversed(tasks):
        for needed in (by_slot[slot] for slot in task.needs if slot in by_slot):
            followers[needed].append(task)
            dependents[needed] |= dependents[task] | 1 << task.slot
            unmet[task] += 1
        for slot in _main_slots(task):
            readers[slot] |= 1 << task.slot
    undone = sum(1 << task.slot for task in tasks)

    def is_worth_delaying(group: list[Task]) -> bool:
        """Whether a task that reads the same is not ready yet, but can become so without these."""
        others = reduce(operator.or_, (readers[slot] for task in group for slot in _main_slots(task)), 0) & undone
        return bool(others & ~reduce(operator.or_, (dependents[task] | 1 << task.slot for task in group)))

    ready = [task for task in tasks if not unmet[task]]
    while ready:
        groups = list(connected(ready, _main_slots))
        for group in [group for group in groups if not is_worth_delaying(group)] or groups[:1]:
            yield group
            for task in group:
                undone ^= 1 << task.slot
                unmet.subtract(followers[task])
                ready += [follower for follower in followers[task] if not unmet[follower]]
        ready = sorted((task for task in ready if undone >> task.slot & 1), key=lambda task: task.slot)

"""A schedule in words, for a reader who knows the graph and not the planner."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from service.calls.graphs import AppliedOp
from service.core.dtypes import Shape
from service.core.sizes import short_size
from service.engine.compile.copies import LARGE_COPY, MOST_FETCHES
from service.engine.compile.fusion import Task
from service.engine.compile.schedule import Schedule
from service.engine.compile.stages import Stage
from service.engine.explain.forecast import Forecast, Reading
from service.engine.jobs import Job
from service.engine.loops.copying import Copying
from service.engine.loops.layouts import ReadLayout
from service.engine.loops.passes import Pass, Picking
from service.engine.loops.sources import layout_of, spec_of
from service.graph.expr import METER, Expr, in_order_of_need
from service.graph.forms import Reduction, Scan, Selection, Whole
from service.graph.leaves import INPUT
from service.runtime.scratch import Scratch

DEEPEST_NAME = 2  # calls inside calls
MOST_NAMED = 3  # of one call's inputs


def _calls_by_node(job: Job) -> dict[Expr, AppliedOp]:
    """The op that each node is part of, as that is what a user has written. A gradient's nodes have none."""
    calls: dict[Expr, AppliedOp] = {}
    for call in job.calls:
        given = set(call.inputs)
        waiting = [call.result]
        while waiting:
            if (node := waiting.pop()) not in calls and node not in given:
                calls[node] = call
                waiting += node.operands
    return calls


class PlanText:
    """Inputs, outputs and steps go by their own names. Any other value goes by its op, as in `reduce_mean(a)`."""

    def __init__(
        self,
        job: Job,
        schedule: Schedule,
        forecast: Forecast,
        input_names: Sequence[str],
        outputs: Mapping[str, Expr],
        memory: int,
        scratch: Scratch,
    ) -> None:
        self._job = job
        self._schedule = schedule
        self._forecast = forecast
        self._memory = memory
        self._scratch = scratch
        self._tensors = job.tensors
        self._names = dict(enumerate(input_names))
        self._has_many_steps = len(set(job.steps.values())) > 1
        self._calls = _calls_by_node(job)
        self._whole_inputs = {slot for stage in schedule.stages for slot in stage.whole_inputs}
        results = {name: node for node, (_, name) in job.steps.items()}  # a step's last node is its result
        self._given_names = {node: name for name, node in (results | dict(outputs)).items()}
        self._made_in: dict[int, int] = {}  # by slot, the number of a stage
        self._read_until: dict[int, int] = {}
        self._slots = {task.node: slot for slot, task in schedule.tasks.items()}
        taken = Counter(input_names)
        for number, stage in enumerate(schedule.stages, 1):
            self._read_until |= dict.fromkeys(stage.needs, number)
            for task in self._tasks(stage):
                self._names[task.slot] = self._given_names.get(task.node) or self._new_name(task.node, taken)
                self._made_in[task.slot] = number

    def _new_name(self, node: Expr, taken: Counter[str]) -> str:
        """An op's own values are numbered, as in `softmax(a) #1`, and so is a second value of one name."""
        result = self._result_of(node)
        name = self._name(result)
        taken[name] += 1
        return name if node is result and taken[name] == 1 else f"{name} #{taken[name]}"

    def _name(self, node: Expr, depth: int = DEEPEST_NAME) -> str:
        if node.op is INPUT:
            return self._names[node.arguments[0]]
        if node in self._given_names:
            return self._given_names[node]
        if not (depth and node.operands):
            return "..."
        if not (call := self._calls.get(node)):
            return node.op.name
        inputs = [self._name(x, depth - 1) for x in call.inputs[:MOST_NAMED]]
        return f"{call.op.name}({', '.join(inputs)}{', ...' * (len(call.inputs) > MOST_NAMED)})"

    def lines(self) -> list[str]:
        lines = [self._input(slot) for slot in range(len(self._tensors)) if slot in self._read_until]
        lines += map(self._why_not_copied, self._schedule.uncopied)
        for number, stage in enumerate(self._schedule.stages, 1):
            METER.get().check()
            lines.append(f"Stage {number}: {self._title(stage)}.")
            lines += [f"  {line}" for line in self._stage(stage, number)]
        schedule = self._schedule
        scratch = f"{short_size(schedule.scratch_bytes)} of" if schedule.scratch_bytes else "no"
        lines.append(
            f"In all: {short_size(self._forecast.bytes_read)} read from the inputs' files, {scratch} scratch space, "
            f"and at most {short_size(schedule.peak_bytes)} of the {short_size(self._memory)} of memory."
        )
        return lines

    def _tasks(self, stage: Stage) -> list[Task]:
        return [] if isinstance(stage.work, Copying) else [self._schedule.tasks[each.slot] for each in stage.results]

    def _input(self, slot: int) -> str:
        tensor = self._tensors[slot]
        return f"Input {self._names[slot]}: {spec_of(tensor)}, {_storage(layout_of(tensor))}."

    def _title(self, stage: Stage) -> str:
        work = stage.work
        if isinstance(work, Whole):
            return "one call, on values that are held whole"
        if isinstance(work, Copying):
            return f"copy {self._names[work.slot]} to {'scratch space' if work.tile else 'memory'}"
        title = f"one pass over {list(work.spans.domain)}"
        if isinstance(work, Pass) and work.followers:
            return f"{title}, whose reads also serve work on slices, transposes or reshapes of the same values"
        return title

    def _stage(self, stage: Stage, number: int) -> Iterator[str]:
        work = stage.work
        if isinstance(work, Copying):
            yield from self._why_copied(work)
        for slot in sorted(stage.needs - self._made_in.keys()):
            yield f"reads {self._names[slot]}{self._read(stage, slot)}"
        if held := sorted(stage.needs & self._made_in.keys()):
            after = max(self._made_in[slot] for slot in held)
            yield f"reads {self._listed(held)} from memory, and so comes after stage {after}"
        if not isinstance(work, Whole) and work.spans.count > 1:
            yield f"cuts {list(work.spans.domain)} into {self._spans(stage, work)}"
        if fused := self._fused(stage):
            yield f"fuses {fused}: worked out block by block, and never held"
        alike = defaultdict(list)
        for task in self._tasks(stage):
            alike[f"{self._made(task)}. {self._why_held(task, number)}"].append(task.slot)
        for text, slots in alike.items():
            yield f"makes {self._listed(slots)}{', each' * (len(slots) > 1)}: {text}"
        yield f"works in {short_size(stage.temporaries)} of memory, beside what is held"

    def _listed(self, slots: Sequence[int]) -> str:
        return ", ".join(self._names[slot] for slot in slots)

    def _why_not_copied(self, copy: Copying) -> str:
        """With room in scratch space, it is the work of copying that memory is too small for."""
        is_short = copy.spec.nbytes > self._scratch.room()
        cause = f"and {self._scratch.shortage()}" if is_short else "nor for writing them to scratch space"
        return (
            f"No copy of {self._names[copy.slot]}: memory has no room for its {short_size(copy.spec.nbytes)}, "
            f"{cause}. The work makes more passes instead."
        )

    def _why_copied(self, copy: Copying) -> Iterator[str]:
        or_writes = ", or write a stored result in tiny runs" if self._schedule.written else ""
        yield (
            f"why: later stages want it in another order than the file has, and would read each part more than "
            f"{MOST_FETCHES} times{or_writes}"
        )
        size = short_size(copy.spec.nbytes)
        limit = f"{short_size(self._memory // 2)}, half of the memory"
        part = "it" if copy.is_whole else f"the part that is wanted, {list(copy.spec.shape)}"
        if copy.tile:
            cause = f"Copies in memory may take only {limit}"
            if copy.spec.nbytes > LARGE_COPY:
                cause = f"Copies of over {short_size(LARGE_COPY)} go there first"
            yield f"writes {part}: {size}, in tiles of {list(copy.tile)}. {cause}."
        else:
            yield f"holds {part}: {size}, to the end. Copies in memory may take {limit}."

    def _read(self, stage: Stage, slot: int) -> str:
        copy = None if isinstance(stage.work, Copying) else self._schedule.copies.get(slot)
        if not (reading := self._forecast.readings[stage].get(slot)):
            return " from its copy in memory" if copy else ", which is in memory"
        source = "its copy in scratch space" if copy else "its file"
        return f" from {source}: {short_size(reading.nbytes)}{self._how_often(stage, slot, reading)}"

    def _how_often(self, stage: Stage, slot: int, reading: Reading) -> str:
        if reading.is_guessed:
            return ", if the indices are spread evenly. They decide what is really read."
        uses = [read for read in stage.reads if read.access.slot == slot]
        if reading.passes <= 1 or [read.times for read in uses] == [1]:  # `passes` may be an estimate
            return ", once"
        often = f", parts of it {reading.passes} times"
        if max(read.times for read in uses) == 1:
            return f"{often}, as it is wanted in {_count(len(uses), 'way')} that cannot use the same read"
        often += ", as several spans or blocks want them"
        is_uncopied = any(copy.slot == slot for copy in self._schedule.uncopied)
        if reading.passes <= MOST_FETCHES and not is_uncopied:
            return f"{often}. Up to {MOST_FETCHES} times is not worth a copy."
        return often

    def _spans(self, stage: Stage, work: Pass | Picking | Copying) -> str:
        spans = work.spans
        text = f"{spans.count} spans of {list(spans.tile)}, for {_count(stage.concurrency, 'thread')} to take in turn"
        if stage.ahead:
            text += f", with {stage.ahead} more being fetched"
        lines = (
            sorted({axis for fold in work.driver.folds for axis in fold.whole_axes}) if isinstance(work, Pass) else []
        )
        reasons = [f"whole lines along {_axes(lines)} (the op needs them)"] if lines else []
        for slot in sorted(stage.needs):
            layouts = [read.access.layout for read in stage.reads if read.access.slot == slot]
            if layouts and all(_has_whole_chunks(spans.tile, spans.domain, layout) for layout in layouts):
                unit = "tiles" if slot in self._schedule.copies and not isinstance(work, Copying) else "chunks"
                reasons.append(f"whole {unit} of {self._names[slot]}")
        if isinstance(work, Picking):
            reasons.append("its rows in C order")
        return f"{text}. Each has {' and '.join(reasons)}." if reasons else text

    def _fused(self, stage: Stage) -> str:
        """The steps between what a stage reads and what it makes."""
        tasks = self._tasks(stage)
        made = {task.node for task in tasks}

        def operands(node: Expr) -> Sequence[Expr]:
            return node.operands if node in made or not is_read(node) else ()

        def is_read(node: Expr) -> bool:
            return self._slots.get(node) in stage.needs

        nodes = in_order_of_need([task.node for task in tasks], operands)
        between = [node for node in nodes if node.operands and not (node in made or is_read(node))]
        results = {self._result_of(node): self._calls.get(node, node).op.name for node in between}
        own = {self._result_of(node) for node in made}
        steps = Counter(name for result, name in results.items() if result not in own)
        return ", ".join(name if count == 1 else f"{name} ({count} times)" for name, count in steps.items())

    def _result_of(self, node: Expr) -> Expr:
        """Of the call that it is part of."""
        return self._calls[node].result if node in self._calls else node

    def _made(self, task: Task) -> str:
        node, form = task.node, task.form
        call = self._calls.get(node)
        text = call.op.name if call else node.op.name
        if call and call.result is not node:
            text = f"an intermediate value of {text}"
        elif not node.operands:
            text = f"a copy of {self._names[node.arguments[0]]}" if node.op is INPUT else "a constant"
        if isinstance(form, Reduction) and form.fold.axes:
            text += f" over {_axes(form.fold.axes)}"
        elif isinstance(form, Scan):
            text += f" along axis {form.axis}"
        _, step = self._job.steps.get(node, (0, None))
        if self._has_many_steps and step and step != self._given_names.get(self._result_of(node)):
            text += f" in step {step}"
        if isinstance(form, Selection):
            return f"{text}, at most {node.spec}, whose memory is reserved once its rows are counted"
        return f"{text}, {node.spec}, {short_size(node.spec.nbytes)}"

    def _why_held(self, task: Task, number: int) -> str:
        if task.is_written:
            return "It is written to its file as it is made, and never held."
        if task.slot in self._schedule.outputs:
            return "It is held to the end, as an output."
        if task.slot in self._schedule.stored:
            return "It is held to the end, and then written to its file."
        until = f"It is held until stage {self._read_until.get(task.slot, number)}"
        if task.form:
            return f"{until}, as no part of it is known before the stage ends."
        if task.slot in self._whole_inputs:
            return f"{until}, for a call that needs it whole."
        return f"{until}, so as not to be read or worked out again and again."


def _storage(layout: ReadLayout) -> str:
    if not layout.on_disk:
        return "in memory"
    file = "a remote file" if layout.remote else "a file"
    if layout.chunk:
        return f"{file} in chunks of {list(layout.chunk)}"
    return f"{file} with no chunks, in {'Fortran' if layout.fortran else 'C'} order"


def _has_whole_chunks(tile: Shape, domain: Shape, layout: ReadLayout) -> bool:
    sides = zip(tile, domain, layout.unit, strict=False)
    return bool(layout.chunk) and all(own >= size or own % side == 0 for own, size, side in sides)


def _axes(axes: Sequence[int]) -> str:
    return f"axis {axes[0]}" if len(axes) == 1 else f"axes {list(axes)}"


def _count(count: int, noun: str) -> str:
    return f"{count} {noun}" + "s" * (count != 1)

"""The record that declares an op. Validation, the catalogue, OpenAPI and the reference derive from it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypedDict

import numpy as np

from service.core.dtypes import DTYPES, Array, DType, name_of
from service.core.errors import Refusal, either
from service.core.fields import is_unset
from service.core.specs import check_shape
from service.graph.elementwise import with_own_dtype
from service.graph.expr import Expr
from service.graph.gaps import unless_faulty
from service.ops.arguments import Arguments, SkipArguments
from service.ops.axes import KEPT, AxisRule
from service.ops.units import UnitsRule, no_units


class Example:
    """A call, by the wire's names, and its result. Inputs are float32 unless they are arrays.

    `coordinates` labels the first input, with a list for each of its axes.
    """

    def __init__(
        self, *inputs: Any, gives: Any, coordinates: Mapping[str, Sequence[float]] = {}, **arguments: Any
    ) -> None:
        self.inputs: list[Array] = [np.asarray(values, getattr(values, "dtype", np.float32)) for values in inputs]
        self.gives = gives
        self.coordinates = coordinates
        self.arguments = arguments


class Identity(TypedDict, total=False):
    """What other systems call an op."""

    op_num: int
    aliases: tuple[str, ...]
    onnx_name: str
    tensorflow_names: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Op:
    """An op as users call it: its names, its arguments, what the reference says of it, and what it stands for."""

    name: str
    summary: str
    family: str
    returns: str  # the result's dtype, in words
    build: Callable[..., Expr]  # (arguments, *inputs): the op in primitives, or in other ops
    example: Example
    gradient: str = "Zero."  # in words: the gradient itself follows from `build`
    has_gradient: bool = field(default=True, kw_only=True)  # false if asking for it is refused
    arguments: type[Arguments] = Arguments
    input_counts: Sequence[int] = (1,)
    input_dtypes: tuple[DType, ...] = DTYPES
    for_other_dtypes: str = "Convert it with the op cast."
    edges: str = "Empty tensors give empty results, and a NaN is a value like any other."
    axes: AxisRule = KEPT
    edges_from: str | None = None  # if it counts in bins: the op that gives their edges, for the same arguments
    # From its arguments and its inputs, those whose units the result is in. Unless spelled alike, it has none.
    units: UnitsRule = no_units
    compared: UnitsRule = no_units  # those that must be in one unit, if others than the ones above
    op_num: int | None = None
    aliases: tuple[str, ...] = ()
    onnx_name: str | None = None
    tensorflow_names: tuple[str, ...] = ()

    @property
    def how_many(self) -> str:
        counts = self.input_counts
        return f"{counts[0]} to {counts[-1]}" if isinstance(counts, range) else either(counts)

    def read_arguments(self, present: Mapping[str, Any]) -> Arguments:
        """Those of other ops may be there too, if they are unset."""
        if not present:
            return self._defaults
        names = self.arguments.fields.names
        own = {}
        for name, value in present.items():
            if name in names:
                own[name] = value
            elif not is_unset(value):
                self.check_takes([name])
        return self.arguments.check(own)

    @cached_property
    def _defaults(self) -> Arguments:
        return self.arguments.check({})

    def check_takes(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.arguments.fields.names:
                raise Refusal("unexpected_argument", f"{self.name} does not take {name}. {self.argument_list}", name)

    @property
    def argument_list(self) -> str:
        own = self.arguments.fields.names
        return f"Its arguments are {', '.join(own)}." if own else "It takes no arguments."

    def __call__(self, *inputs: Expr, **arguments: Any) -> Expr:
        """For one op to be written in others."""
        return self.build(self.arguments.read(arguments), *inputs)

    def check_inputs(self, inputs: Sequence[Expr]) -> None:
        if len(inputs) not in self.input_counts:
            expected = self.how_many + (" input" if self.input_counts == (1,) else " inputs")
            raise Refusal("wrong_input_count", f"{self.name} takes {expected}, but got {len(inputs)}.", "inputs")
        for index, x in enumerate(inputs):
            if x.dtype not in self.input_dtypes:
                detail = f"{self.name} takes {either(map(name_of, self.input_dtypes))}, but got {name_of(x.dtype)}."
                raise Refusal("invalid_dtype", f"{detail} {self.for_other_dtypes}", f"inputs[{index}].dtype")

    def apply(self, given: Arguments, inputs: Sequence[Expr]) -> Expr:
        """By position. A request's calls go through `service.labels.applying`, which also takes axes by name."""
        self.check_inputs(inputs)
        result = self.build(given, *inputs)
        check_shape(result.shape)
        if result.marks.is_mixed and isinstance(given, SkipArguments) and given.skip_nan is None:
            result = _skipping_only_gaps(given, inputs, result)
        return with_own_dtype(result)


def _skipping_only_gaps(given: SkipArguments, inputs: Sequence[Expr], result: Expr) -> Expr:
    """One input's missing values must not hide the NaNs of another."""
    values = inputs[:-1] if getattr(given, "groups", 0) else inputs
    if not any(x.marks.has_missing_values for x in values):
        return result
    mend = "Give skipNan: true to leave out every NaN, or false to let every NaN spread."
    return unless_faulty(values, getattr(given, "condition", None), mend, "skipNan", result)

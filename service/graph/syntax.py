"""An expression's text as a tree of calls. The syntax is Python's, but the text is only parsed, and never run."""

import ast
import keyword
import math
import re
import sys
import warnings
from typing import Any, NamedTuple, TypeAlias

from service.core.errors import Refusal, shorten, show
from service.graph.leaves import Bare, bare
from service.graph.parts import parts_of, without_strings

MAX_LENGTH = 4096
MAX_DEPTH = 64

_FILE = "<expression>"
_NAMING = re.compile(r"(\w+) *=(?!=)")
_WORDS = {"nan": math.nan, "inf": math.inf}  # in an argument, no input hides these
CONSTANTS = _WORDS | {"pi": math.pi}
_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floordiv",
    ast.Mod: "floormod",
    ast.Pow: "pow",
    ast.MatMult: "mmul",
    ast.USub: "neg",
    ast.Eq: "equals",
    ast.NotEq: "not_equals",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.BitAnd: "boolean_and",
    ast.BitOr: "boolean_or",
    ast.LShift: "left_shift",
    ast.RShift: "right_shift",
    ast.Invert: "boolean_not",
}
_ON_BITS = (ast.BitAnd, ast.BitOr, ast.Invert)
_FORMS = "An expression has names, numbers, calls such as sum(x, dimensions=[0]), operators and slices."
_NO_ARGUMENT = (
    "An argument is a number, True, False, text in quotes, the name of an input that is one of those, or a list or a "
    "map of them. It is not computed."
)
NO_INDEX = (
    "An index is an integer, start:stop:step, ... or None. To pick by a list or a tensor of indices, use "
    "gather(x, indices), and by a mask, choose or where."
)
_MENDS: dict[type[ast.AST], str] = {
    ast.And: "Use & for and, with each comparison in brackets: (a > 0) & (b > 0).",
    ast.Or: "Use | for or, with each comparison in brackets: (a > 0) | (b > 0).",
    ast.Not: "Use ~ for not, as in ~(a > 0).",
    ast.UAdd: "Leave the + out.",
    ast.BitXor: "Use ** for a power, and != for an exclusive or.",
    ast.IfExp: "Use where(test, x, y).",
    ast.Compare: "Compare one pair at a time, each in brackets: (a < b) & (b < c).",
    **dict.fromkeys(
        (ast.List, ast.Tuple, ast.Dict),
        "An input is a name, a number or a list of numbers. Give several one by one, as in concat(a, b), and name an "
        "argument, as in sum(x, dimensions=[0]) and reshape(x, newShape=[2, 3]).",
    ),
}

# Python warns of such things as "1if", on stderr. Filters are global, so this one is set once.
warnings.filterwarnings("ignore", module=_FILE)


SPOT = re.compile(r"""At character \d+, in (?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'): """)  # as a message has one


class Spot(NamedTuple):
    """A part of an expression's text."""

    start: int  # in characters
    text: str

    def __str__(self) -> str:
        return f"At character {self.start + 1}, in {show(self.text)}: " if self.text else "At the end: "

    def invalid(self, mend: str) -> Refusal:
        return Refusal("invalid_expression", f"{self}{mend}", "expression")


class Named(NamedTuple):
    """An input, an earlier step or part, or else a constant."""

    spot: Spot


class Variable(NamedTuple):
    """A name where a number or text could have been written, as in top_k(x, k=k) and x[-n:]."""

    spot: Spot
    name: str
    is_negated: bool
    blamed: Spot  # if it turns out to be neither
    mend: str

    def refusal(self, fault: str) -> Refusal:
        return self.blamed.invalid(f"{fault} {self.mend}")


class Index(NamedTuple):
    """The text that strided_slice takes, with places for integers."""

    pieces: tuple[str | Variable, ...]


class Numeral(NamedTuple):
    """A number or a bool."""

    spot: Spot
    value: Bare


class Listed(NamedTuple):
    """A list of numbers."""

    spot: Spot
    values: list[bool | int | float | Variable]


class Applied(NamedTuple):
    """A call, an operator or a slice."""

    spot: Spot
    op: str
    inputs: tuple["Term", ...]
    arguments: tuple[tuple[Spot, str, Any], ...] = ()
    is_on_bits: bool = False  # whether it is written as &, | or ~


Term: TypeAlias = Named | Numeral | Listed | Applied


class Program(NamedTuple):
    """A whole expression: s = q @ x.T; arg_top_k(s, k=10)."""

    named: list[tuple[Spot, Term]]
    result: Term


def parse(text: str) -> Program:
    if len(text) > MAX_LENGTH:
        detail = f"An expression has at most {MAX_LENGTH} characters, but this has {len(text)}. Split it into steps."
        raise Refusal("invalid_expression", detail, "expression")
    line = re.sub(r"\s", " ", text)
    *earlier, (start, stop) = parts_of(text) or [(len(text), len(text))]
    named = [_named_part(line, *part) for part in earlier]
    if earlier and line[start] in "+-" and ";" not in line[earlier[-1][1] : start]:
        mend = "End the line above with ; if this is the result, or with this sign if it goes on from there."
        raise Spot(start, line[start:stop].rstrip()).invalid(f"A line that starts with a sign is ambiguous. {mend}")
    if _NAMING.match(line, start, stop):
        name, _ = _named_part(line, start, stop)
        raise name.invalid(f"The last part is the result, and has no name. End with {show('; ' + name.text)}.")
    return Program(named, _Source(line, start, stop).read())


def _named_part(line: str, start: int, stop: int) -> tuple[Spot, Term]:
    if not (naming := _NAMING.match(line, start, stop)):
        mend = "Each part but the last is name = value. To go on over several lines, put them in brackets."
        raise Spot(start, line[start:stop].rstrip()).invalid(mend)
    name = Spot(start, naming[1])
    if not name.text.isidentifier() or keyword.iskeyword(name.text) or name.text in _WORDS:
        raise name.invalid("This cannot be a name. Choose another.")
    return name, _Source(line, naming.end(), stop).read()


class _Source:
    """One part of an expression's text, and the way from Python's tree of it to ours."""

    def __init__(self, whole: str, start: int, stop: int) -> None:
        self._whole = whole
        self._text = whole[start:stop].lstrip()
        self._indent = stop - len(self._text)
        self._bytes = self._text.encode(errors="replace")

    def read(self) -> Term:
        return self.term(self.tree(), 0)

    def tree(self) -> ast.expr:
        self._check_characters()
        try:
            return ast.parse(self._text, _FILE, "eval").body
        except SyntaxError as error:
            fault = error.msg.rstrip(".?")
            raise self._from((error.offset or len(self._text) + 1) - 1).invalid(
                f"This does not parse ({shorten(fault)}). {_FORMS}"
            ) from None
        except (RecursionError, MemoryError):
            raise _too_deep(self._from(0)) from None

    def _check_characters(self) -> None:
        """Python would drop all that follows a #, and is slow to refuse some deep nests of brackets."""
        outside_strings, depth = without_strings(self._text), 0
        for at, (character, outside) in enumerate(zip(self._text, outside_strings, strict=True)):
            if outside == "#" or not character.isprintable():
                raise self._from(at).invalid(f"An expression cannot have the character {show(character)}. Take it out.")
            if (depth := depth + (outside in "([{") - (outside in ")]}")) > MAX_DEPTH:
                raise _too_deep(self._from(at))

    def _from(self, at: int) -> Spot:
        return Spot(self._indent + at, self._whole[self._indent + at :])

    def _spot(self, node: ast.expr | ast.keyword) -> Spot:
        """Python counts bytes. Names are taken from here too, because it respells some characters in them."""
        before, own = self._bytes[: node.col_offset], self._bytes[node.col_offset : node.end_col_offset]
        return Spot(self._indent + len(before.decode()), own.decode())

    def term(self, node: ast.expr, depth: int) -> Term:
        spot = self._spot(node)
        if isinstance(node, ast.Name):
            return Named(spot)
        if (value := self._number(node)) is not None:
            return Numeral(spot, bare(value))
        if depth == MAX_DEPTH:
            raise _too_deep(spot)

        def terms(*nodes: ast.expr) -> tuple[Term, ...]:
            return tuple(self.term(each, depth + 1) for each in nodes)

        match node:
            case ast.List(items) | ast.Tuple(items) if items:
                values = [self._item(each, _MENDS[ast.List], spot) for each in items]
                return Listed(spot, values)
            case ast.Attribute(x, "T"):
                return Applied(spot, "permute", terms(x))
            case ast.Call(ast.Name() as name, inputs, keywords):
                return Applied(spot, self._spot(name).text, terms(*inputs), tuple(map(self._argument, keywords)))
            case ast.Subscript(x, index):
                return Applied(spot, "strided_slice", terms(x), ((spot, "index", self._index(index)),))
            case ast.BinOp(x, op, y) | ast.Compare(x, [op], [y]) if type(op) in _OPERATORS:
                return Applied(spot, _OPERATORS[type(op)], terms(x, y), (), isinstance(op, _ON_BITS))
            case ast.UnaryOp(sign, x) if type(sign) in _OPERATORS:
                return Applied(spot, _OPERATORS[type(sign)], terms(x), (), isinstance(sign, _ON_BITS))
        raise spot.invalid(self._mend(node))

    def _mend(self, node: ast.expr) -> str:
        match node:
            case ast.Call(ast.Attribute(ast.Name("np" | "numpy" | "math" | "torch" | "tf" | "jnp"), name)):
                return f"Leave out the module, as in {shorten(name)}(x)."
            case ast.Attribute(ast.Name("np" | "numpy" | "math"), name):
                return "Write a number, pi, nan or inf."
            case ast.Constant(str()):
                return "Text is no input. Name the argument that it is for, as in cast(x, datatype='float32')."
            case ast.Call(ast.Attribute(_, "astype")):
                return "There are no methods. Use cast(x, datatype='float32')."
            case ast.Attribute(_, "shape" | "size"):
                return "There are no attributes. Use size(x), or size(x, dimensions=0) for one axis."
            case ast.Attribute(_, "ndim" | "dtype"):
                return "There are no attributes. Write the number itself."
            case ast.Call(ast.Attribute(x, name)) | ast.Attribute(x, name):
                call = f"{name}({self._spot(x).text})"
                return f"There are no methods or attributes. Call an op, as in {shorten(call)}."
            case ast.BinOp(op=kind) | ast.UnaryOp(op=kind) | ast.BoolOp(op=kind):
                return _MENDS.get(type(kind), _FORMS)
        return _MENDS.get(type(node), _FORMS)

    def _number(self, node: ast.expr) -> bool | int | float | None:
        match node:
            case ast.Constant(int() | float() as value):
                return self._in_range(value, node)
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)) if type(value) is not bool:
                return self._in_range(-value, node)
            case ast.UnaryOp(ast.USub(), ast.Name("inf")):
                return -math.inf
        return None

    def _in_range(self, value: int | float, node: ast.expr) -> int | float:
        if abs(value) > sys.float_info.max:
            raise self._spot(node).invalid("This is beyond float64's range. Write an infinity as inf.")
        return value

    def _item(self, node: ast.expr, mend: str, blamed: Spot | None = None) -> bool | int | float | Variable:
        """A number, or a name that may stand for one."""
        if (number := self._number(node)) is not None:
            return number
        spot = self._spot(node)
        match node:
            case (ast.Name() as name) | ast.UnaryOp(ast.USub(), ast.Name() as name):
                return Variable(spot, self._spot(name).text, name is not node, blamed or spot, mend)
        raise (blamed or spot).invalid(mend)

    def _argument(self, given: ast.keyword) -> tuple[Spot, str, Any]:
        if given.arg is None:
            raise self._spot(given).invalid("Write each argument as name=value.")
        return self._spot(given), given.arg, self._literal(given.value)

    def _literal(self, node: ast.expr | None) -> Any:
        match node:
            case ast.Constant(str() | None as value):
                return value
            case ast.Name(word) if word in _WORDS:
                return _WORDS[word]
            case ast.List(items) | ast.Tuple(items):
                return list(map(self._literal, items))
            case ast.Call(ast.Name("slice"), [first, last], []):
                return {"from": self._literal(first), "to": self._literal(last)}
            case ast.Call(ast.Name("slice")):
                raise self._spot(node).invalid("A range has two ends, as in slice(-5, 5). Write None for an open one.")
            case ast.Dict(keys, values) if None not in keys:
                names = list(map(self._literal, keys))
                if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
                    raise self._spot(node).invalid("A map's keys are text, and each is given once.")
                return dict(zip(names, map(self._literal, values), strict=True))
        assert node is not None
        return self._item(node, _NO_ARGUMENT)

    def _index(self, node: ast.expr) -> Index:
        def whole(part: ast.expr) -> str | Variable:
            value = self._item(part, NO_INDEX)
            if isinstance(value, bool | float):
                raise self._spot(part).invalid(NO_INDEX)
            return value if isinstance(value, Variable) else str(value)

        def bound(part: ast.expr | None) -> str | Variable:
            return "" if part is None or (isinstance(part, ast.Constant) and part.value is None) else whole(part)

        def pieces(part: ast.expr) -> list[str | Variable]:
            match part:
                case ast.Slice(start, stop, step):
                    return [bound(start), ":", bound(stop), ":", bound(step)]
                case ast.Constant(value) if value is None or value is ...:
                    return ["None" if value is None else "..."]
            return [whole(part)]

        parts = node.elts if isinstance(node, ast.Tuple) else [node]
        listed = [piece for part in parts for piece in (",", *pieces(part))]
        return Index(tuple(listed[1:]) or ("...",))


def _too_deep(spot: Spot) -> Refusal:
    return spot.invalid(f"An expression has at most {MAX_DEPTH} levels, and each operator is one. Split it into steps.")

"""What no setting changes: the formats that are read, and the fixed limits."""

from scripts.generate.markdown import code, table
from service.api.transport import connection
from service.calls import graphs
from service.core import specs
from service.graph import leaves, syntax
from service.labels import bounds
from service.ops import condition_forms
from service.ops.families import histogram, order
from service.storage import coordinates, patterns
from service.storage.formats import gguf, registry
from service.storage.stores import store
from service.wire import labels, queries, requests

LIMITS = {
    "Axes of a tensor": specs.MAX_RANK,
    "Bytes of a request's line and headers": connection.MAX_HEAD_BYTES,
    "Items of a list that is written as text": queries.MAX_ITEMS,
    "Terms of a condition": condition_forms.MAX_TERMS,
    "Characters of a condition": condition_forms.LONGEST_TEXT,
    "Characters of an expression": syntax.MAX_LENGTH,
    "Levels of an expression, where each operator is one": syntax.MAX_DEPTH,
    "Inputs of a graph, and its steps": requests.MAX_GRAPH,
    "Ops in a graph": graphs.MAX_OPS,
    "Characters of a text input": leaves.LONGEST_TEXT,
    "Characters of a coordinate in a request": labels.LONGEST_TEXT,
    "Values that `sel` lists for one axis": bounds.MOST_POINTS,
    "Percentiles in one call": order.MOST_PERCENTILES,
    "Edges that are listed for a histogram": histogram.MOST_EDGES,
    "Matches of a pattern, or of `{n}`": patterns.MOST_MATCHES,
    "Bytes of a file's header": store.MAX_HEADER_BYTES,
    "Bytes of a GGUF header": gguf.MOST_HEADER_BYTES,
    "Bytes of one axis's coordinates in a file": coordinates.MOST_BYTES,
}


def limit_table() -> str:
    return table(["What", "At most"], [(what, f"{most:,}") for what, most in LIMITS.items()])


def format_table() -> str:
    return table(["Format", "An array's name"], [(each.title, code(each.example)) for each in registry.every_format()])

"""`opserve ops`."""

import argparse
import json

from service.api.spec.catalogue import entry
from service.calls.all_ops import OPS
from service.calls.registry import find_op
from service.cli.flags import flag_for
from service.ops.op import Op


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="an op's name or alias")
    parser.add_argument("--json", action="store_true", help="print what GET /v1/ops gives")


def handle(flags: argparse.Namespace) -> None:
    name = flags.name
    if flags.json:
        entries = [entry(op).model_dump(by_alias=True) for op in ([find_op(name)] if name else OPS)]
        print(json.dumps(entries[0] if name else {"ops": entries}, indent=2))
    elif name:
        print(_describe(find_op(name)))
    else:
        width = max(len(op.name) for op in OPS)
        print("\n".join(f"{op.name:{width}}  {op.family:10}  {op.summary}" for op in OPS))


def _describe(op: Op) -> str:
    described = entry(op)
    other_names = dict.fromkeys(filter(None, (*op.aliases, op.onnx_name, *op.tensorflow_names)))
    rows = {
        "also called": ", ".join(other_names),
        "family": op.family + (f", opNum {op.op_num}" if op.op_num is not None else ""),
        "inputs": f"{op.how_many} {'of ' * bool(op.input_dtypes)}{', '.join(described.inputs.dtypes)}",
        "returns": op.returns,
        "edges": op.edges,
        "gradient": op.gradient,
        **{
            flag_for(name): f"{field.description}{' Required.' * field.is_required()}"
            for name, field in op.arguments.model_fields.items()
        },
        "example": f"{json.dumps(described.example)} gives {json.dumps(op.example.gives)}",
    }
    return "\n".join([f"{op.name}: {op.summary}", *(f"  {key:17} {text}" for key, text in rows.items() if text)])

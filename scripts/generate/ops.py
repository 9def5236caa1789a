"""The reference of the ops, from their declarations."""

import json
import sys
from itertools import groupby

from scripts.generate.markdown import code, table
from service.api.spec.catalogue import entry
from service.calls.all_ops import OPS, meanings_of, name_some
from service.calls.registry import ARGUMENT_FIELDS, FAMILIES
from service.core.dtypes import BFLOAT16, DTYPES, SPELLINGS
from service.kernels.conditions import MODES
from service.ops.op import Op

GENERATED = "<!-- Written by make generate, from service/ops/families/. -->"


def op_section(op: Op) -> str:
    described = entry(op)
    names = {
        "Aliases": code(*op.aliases),
        "ND4J's opNum": code(op.op_num),
        "ONNX": code(op.onnx_name),
        "TensorFlow": code(*op.tensorflow_names),
    }
    dtypes = "any dtype" if op.input_dtypes == DTYPES else ", ".join(described.inputs.dtypes)
    arguments = [
        f"`{field.alias}`"
        + (
            " (required)"
            if field.is_required()
            else f" ({json.dumps(field.default)})" * (field.default not in (None, ()))
        )
        for field in op.arguments.model_fields.values()
    ]
    facts = {
        "Names": "; ".join(f"{system} {name}" for system, name in names.items() if name),
        "Inputs": f"{op.how_many}, of {dtypes}" if dtypes else "none",
        "Arguments": ", ".join(arguments),
        "Returns": op.returns,
        "Edges": op.edges,
        "Gradient": op.gradient,
    }
    lines = "\n".join(f"- **{name}:** {text}" for name, text in facts.items() if text)
    example = f"```json\n{json.dumps(described.example)}\n```\n\ngives `{json.dumps(op.example.gives)}`."
    return f"## {op.name}\n\n{op.summary}\n\n{lines}\n\n{example}"


def by_family() -> dict[str, list[Op]]:
    return {family: list(ops) for family, ops in groupby(OPS, lambda op: op.family)}


def family_pages() -> dict[str, str]:
    rules = "[The rules for all ops](../ops.md) apply too, and that page explains each argument."
    return {
        f"docs/ops/{family}.md": "\n\n".join(
            [
                GENERATED,
                f"# The {family} family",
                str(sys.modules[name].__doc__).strip(),
                rules,
                *map(op_section, ops),
            ]
        )
        + "\n"
        for name, (family, ops) in zip(FAMILIES, by_family().items(), strict=True)
    }


def op_index() -> str:
    rows = [
        (f"[{family}](ops/{family}.md)", ", ".join(f"[{op.name}](ops/{family}.md#{op.name.lower()})" for op in ops))
        for family, ops in by_family().items()
    ]
    return table(["Family", "Ops"], rows)


def argument_table() -> str:
    names = sorted(ARGUMENT_FIELDS.names)
    rows = [(code(name), name_some(ops), about) for name in names for about, ops in meanings_of(name).items()]
    return table(["Argument", "Of", "Meaning"], rows)


def mode_table() -> str:
    rows = [(code(mode.number), code(mode.name), code(mode.factory_name), mode.meaning) for mode in MODES]
    return table(["Number", "Name", "Also", "True when"], rows)


def dtype_table() -> str:
    rows = [
        (code(row.name), code(None if dtype == BFLOAT16 else dtype.str), row.nd4j_name, row.nd4j_code, row.triton_name)
        for dtype, row in SPELLINGS.items()
    ]
    return table(["Name", "NumPy code", "ND4J name", "ND4J code", "Triton name"], rows)

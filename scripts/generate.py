"""Write the files that derive from the code, or with --check, fail if any is stale.

In a page, a generated table stands between `<!-- generated: name -->` and `<!-- end -->`.
"""

import json
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from pathlib import Path

from prometheus_client.metrics import MetricWrapperBase

from service.api.app import create_app
from service.api.problems import CODES
from service.api.spec.catalogue import entry
from service.api.telemetry import metrics
from service.calls.all_ops import OPS, meanings_of, name_some
from service.calls.registry import ARGUMENT_FIELDS, FAMILIES
from service.cli.flags import flag_for
from service.core.dtypes import BFLOAT16, DTYPES, SPELLINGS
from service.kernels.conditions import MODES
from service.ops.op import Op
from service.settings import Settings, shown_default

ROOT = Path(__file__).parent.parent
GENERATED = "<!-- Written by make generate, from service/ops/families/. -->"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(str(cell).replace("|", "\\|") for cell in line) + " |" for line in lines)


def code(*names: object) -> str:
    return ", ".join(f"`{name}`" for name in names if name is not None)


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


def family_pages() -> dict[Path, str]:
    rules = "[The rules for all ops](../ops.md) apply too, and that page explains each argument."
    return {
        ROOT / f"docs/ops/{family}.md": "\n\n".join(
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


def metric_table() -> str:
    found = [value for value in vars(metrics).values() if isinstance(value, MetricWrapperBase)]
    rows = [
        (
            code(each._name + "_total" * (each._type == "counter")),
            each._type,
            code(*each._labelnames),
            each._documentation,
        )
        for each in found
    ]
    return table(["Metric", "Type", "Labels", "Meaning"], rows)


SECTIONS: dict[str, Callable[[], str]] = {
    "op index": op_index,
    "arguments": argument_table,
    "metrics": metric_table,
    "modes": lambda: table(
        ["Number", "Name", "Also", "True when"],
        [(code(mode.number), code(mode.name), code(mode.factory_name), mode.meaning) for mode in MODES],
    ),
    "dtypes": lambda: table(
        ["Name", "NumPy code", "ND4J name", "ND4J code", "Triton name"],
        [
            (
                code(row.name),
                code(None if dtype == BFLOAT16 else dtype.str),
                row.nd4j_name,
                row.nd4j_code,
                row.triton_name,
            )
            for dtype, row in SPELLINGS.items()
        ],
    ),
    "errors": lambda: table(
        ["Status", "Code", "When"], [(kind.status, code(name), kind.meaning) for name, kind in CODES.items()]
    ),
    "settings": lambda: table(
        ["Flag", "Default", "Meaning"],
        [
            (code(flag_for(name)), shown_default(name) or "", field.description)
            for name, field in Settings.model_fields.items()
        ],
    ),
}


def filled(page: str) -> str:
    section = re.compile(r"(<!-- generated: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
    return section.sub(lambda found: f"{found[1]}{SECTIONS[found[2]]()}\n{found[3]}", page)


def generated() -> dict[Path, str]:
    document = create_app(Settings.model_construct()).openapi()
    pages = {page: filled(page.read_text()) for page in sorted(ROOT.glob("docs/*.md"))}
    return {ROOT / "openapi/openapi.json": json.dumps(document, indent=2) + "\n", **pages, **family_pages()}


if __name__ == "__main__":
    stale = {path: text for path, text in generated().items() if not path.exists() or path.read_text() != text}
    if stale and "--check" in sys.argv:
        sys.exit(f"Stale: {', '.join(str(path.relative_to(ROOT)) for path in stale)}. Run make generate.")
    for path, text in stale.items():
        path.write_text(text)

"""Write the files that derive from the code, or with --check, fail if any is stale.

In a page, a generated table stands between `<!-- generated: name -->` and `<!-- end -->`. Some take arguments, as in
`<!-- generated: flags: ls stats -->`.
"""

import json
import re
import sys
from collections.abc import Callable
from pathlib import Path

from scripts.generate import commands, limits, ops, server

ROOT = Path(__file__).parents[2]
SECTIONS: dict[str, Callable[..., str]] = {
    "op index": ops.op_index,
    "arguments": ops.argument_table,
    "modes": ops.mode_table,
    "dtypes": ops.dtype_table,
    "routes": server.route_table,
    "fields": server.field_table,
    "errors": server.error_table,
    "settings": server.setting_table,
    "metrics": server.metric_table,
    "commands": commands.command_table,
    "flags": commands.flag_table,
    "formats": limits.format_table,
    "limits": limits.limit_table,
}


def section(title: str) -> str:
    name, _, arguments = title.partition(":")
    return SECTIONS[name](*arguments.split())


def filled(page: str) -> str:
    marked = re.compile(r"(<!-- generated: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
    return marked.sub(lambda found: f"{found[1]}{section(found[2])}\n{found[3]}", page)


def generated() -> dict[Path, str]:
    pages = {page: filled(page.read_text()) for page in sorted(ROOT.glob("docs/*.md"))}
    families = {ROOT / name: text for name, text in ops.family_pages().items()}
    return {ROOT / "openapi/openapi.json": json.dumps(server.document(), indent=2) + "\n", **pages, **families}


if __name__ == "__main__":
    stale = {path: text for path, text in generated().items() if not path.exists() or path.read_text() != text}
    if stale and "--check" in sys.argv:
        sys.exit(f"Stale: {', '.join(str(path.relative_to(ROOT)) for path in stale)}. Run make generate.")
    for path, text in stale.items():
        path.write_text(text)

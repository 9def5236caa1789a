"""Tables and code spans."""

from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(str(cell).replace("|", "\\|") for cell in line) + " |" for line in lines)


def code(*names: object) -> str:
    return ", ".join(f"`{name}`" for name in names if name is not None)


def plain(text: str) -> str:
    """Markdown would take <name> for a tag."""
    return text.replace("<", "\\<")

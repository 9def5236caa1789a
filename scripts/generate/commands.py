"""The commands and their flags, from the parsers."""

from argparse import Action
from collections import defaultdict
from importlib import import_module

from scripts.generate.markdown import code, plain, table
from service.calls.registry import ARGUMENT_FIELDS
from service.cli.flags import Parser, flag_for
from service.cli.main import COMMANDS


def _actions_of(name: str) -> list[Action]:
    parser = Parser(add_help=False)
    import_module(f"service.cli.{COMMANDS[name].module}").add_arguments(parser)
    return parser._actions


def command_table() -> str:
    def usage(name: str) -> str:
        forms = {"?": "[{}]", "*": "[{} ...]"}
        operands = [each for each in _actions_of(name) if not each.option_strings]
        return " ".join(
            ["opserve", name, *(forms.get(str(each.nargs), "{}").format(each.metavar) for each in operands)]
        )

    return table(["Command", "Does"], [(code(usage(name)), plain(each.about)) for name, each in COMMANDS.items()])


def flag_table(*names: str) -> str:
    """A flag that means the same to several commands has one row. The ops' arguments have a table of their own."""
    of_ops = set(map(flag_for, ARGUMENT_FIELDS.names))
    commands: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name in names:
        for action in _actions_of(name):
            if action.option_strings and of_ops.isdisjoint(action.option_strings):
                value = "|".join(action.choices) if action.choices else action.metavar
                flags = code(*(f"{flag} {value}" if value else flag for flag in action.option_strings))
                commands[flags, plain(str(action.help))].append(name)
    return table(["Flag", "Of", "Meaning"], [(flags, ", ".join(of), about) for (flags, about), of in commands.items()])

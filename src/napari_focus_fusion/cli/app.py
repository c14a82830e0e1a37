"""The commands, gathered."""

from collections.abc import Sequence
from importlib import import_module

import click

from ..core.version import __version__

COMMANDS = ("fuse", "batch", "series", "train", "evaluate", "demo")
"""Each is a function in the module of its name."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # click would sort them.


def commands_for(arguments: Sequence[str]) -> click.Group:
    """All commands, or only the one that the arguments name, which spares loading the others."""
    names = [name for name in COMMANDS if name in arguments[:1]] or COMMANDS
    group = _Commands(
        commands=[getattr(import_module(f".{name}", __package__), name) for name in names],
        help="Fuse focal stacks into sharp images, with maps of where each pixel came from.",
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    message = "focus-fusion %(version)s"
    return click.version_option(__version__, message=message, help="Show the version.")(group)

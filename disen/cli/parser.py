"""The argument parser, and the conversion of its result to a subcommand's options."""

from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Sequence
from importlib.metadata import PackageNotFoundError, version

from .._utils.errors import InputError
from .arguments import COMMANDS
from .arguments.estimators import PARAMETER_PREFIX
from .options import CommonOptions, FitOptions, LinksOptions

EXAMPLES = """examples:
  disen classify nodes.csv --edges edges.csv --label topic --out result
  disen regress nodes.csv --edges edges.csv --label income --out incomes
  disen predict result/model.npz all_nodes.csv --edges all_edges.csv --out more
  disen links nodes.csv --edges edges.csv --out links
  disen explain result/model.npz nodes.csv --edges edges.csv --node alice
  disen embed table.csv --out map
  disen demo"""


def parse_options(argv: Sequence[str] | None) -> CommonOptions:
    """Parse `argv` into the options class of its subcommand."""
    values = vars(build_parser().parse_args(argv))
    options_class = COMMANDS[values["command"]].options_class
    if issubclass(options_class, FitOptions):
        keys = sorted(key for key in values if key.startswith(PARAMETER_PREFIX))
        values["estimator_params"] = {
            key.removeprefix(PARAMETER_PREFIX): values.pop(key) for key in keys
        }
    if options_class is LinksOptions:
        values["has_node_table"] = values["nodes"] is not None
        values["nodes"] = values["nodes"] or values["edges"]
        if values["nodes"] is None:
            raise InputError("Pass --edges, or a NODES file that holds a graph.")
    options: CommonOptions = options_class(**values)
    return options


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        "disen",
        description="Predict the labels, values and missing edges of a graph, and embed "
        "tables.",
        epilog=EXAMPLES,
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"disen {_get_version()}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for command in COMMANDS.values():
        sentence = command.summary[0].upper() + command.summary[1:]
        subparser = subparsers.add_parser(
            command.name,
            help=command.summary,
            description=f"{sentence}.\nWrites {command.outputs}.",
            epilog=command.epilog,
            formatter_class=RawDescriptionHelpFormatter,
            usage=f"disen {command.name} {command.usage}",
        )
        command.add_arguments(subparser)
    return parser


def _get_version() -> str:
    try:
        return version("disen")
    except PackageNotFoundError:
        return "(not installed)"

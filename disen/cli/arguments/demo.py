"""The arguments of `disen demo`."""

from argparse import ArgumentParser

from ..options import CommonOptions
from .outputs import add_output_arguments
from .specs import Command


def add_arguments(parser: ArgumentParser) -> None:

    add_output_arguments(parser, is_demo=True)


COMMAND = Command(
    "demo",
    "[options]",
    "classify 1,797 handwritten digits from 20 labels per class",
    "digits.csv, map.png, and the outputs of classify",
    CommonOptions,
    add_arguments,
    epilog="",
)

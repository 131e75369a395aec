"""The command line that the benchmark scripts share."""

from argparse import ArgumentParser
from collections.abc import Callable, Mapping


def run_sections(sections: Mapping[str, Callable[[], None]]) -> None:
    """Run the sections that the command line names, or all of them."""
    parser = ArgumentParser()
    parser.add_argument("sections", nargs="*", choices=list(sections))
    for name in parser.parse_args().sections or sections:
        sections[name]()

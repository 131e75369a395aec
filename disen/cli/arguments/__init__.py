"""The arguments of each subcommand, and the groups of arguments that they share.

Nothing here imports NumPy or an estimator, so that --help and usage errors are immediate.
"""

from . import classify, demo, embed, explain, links, predict, regress

COMMANDS = {
    module.COMMAND.name: module.COMMAND
    for module in (classify, regress, links, predict, explain, embed, demo)
}

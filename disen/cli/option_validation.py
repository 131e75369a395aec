"""The checks of parsed options that need no input file."""

from .._utils.errors import InputError
from .._utils.validation import check_integer, check_number
from .options import (
    ClassifyOptions,
    CommonOptions,
    ExplainOptions,
    InputOptions,
    LinksOptions,
    PredictOptions,
    RegressOptions,
    SupervisedOptions,
)

MAX_SEED = 2**32 - 1


def validate_options(options: CommonOptions) -> None:
    """Raise `InputError` for a value out of range, or for flags that conflict."""
    if not 0 <= options.seed <= MAX_SEED:
        raise InputError(f"--seed must be from 0 to {MAX_SEED}; got {options.seed}.")
    if isinstance(options, SupervisedOptions) and options.folds < 2 and options.folds != 0:
        raise InputError(f"--folds must be 0 or at least 2; got {options.folds}.")
    if options.graphml and options.no_report:
        raise InputError("--graphml needs the coordinates that --no-report skips.")
    if isinstance(options, InputOptions):
        check_integer("--reasons", options.reasons, 0)
    if isinstance(options, RegressOptions | PredictOptions):
        check_number("--coverage", options.coverage, 0, 0.999999, exclusive_low=True)
    if (
        isinstance(options, ClassifyOptions | PredictOptions)
        and options.min_confidence is not None
    ):
        check_number("--min-confidence", options.min_confidence, 0, 1)
    if isinstance(options, LinksOptions | PredictOptions):
        check_number("--n-edges", options.n_edges, 1)
    if isinstance(options, LinksOptions) and options.scheduler:
        raise InputError("disen links runs on one machine, so it takes no --scheduler.")
    if isinstance(options, LinksOptions):
        check_number("--test-fraction", options.test_fraction, 0, 0.5)
    if isinstance(options, ExplainOptions):
        check_integer("--top", options.top, 1)

"""Translation of the Python parameters in library messages to command-line flags."""

import re
from dataclasses import fields

from .arguments.estimators import CLASSIFIER_PARAMETERS, EMBEDDING_PARAMETERS, format_flag
from .options import ClassifyOptions

PARAMETER_SPAN = re.compile(r"`(\w+)=([^`]*)`")
RENAMED_PARAMETERS = {"random_state": "seed", "graph": "edges"}
PARAMETERS_WITH_FLAGS = {
    *(field.name for field in fields(ClassifyOptions)),
    *CLASSIFIER_PARAMETERS,
    *EMBEDDING_PARAMETERS,
}


def replace_parameters_with_flags(message: str) -> str:
    """Replace each backticked `name=value` span with its flag, if the name has one."""
    return PARAMETER_SPAN.sub(_translate_span, message)


def _translate_span(span: re.Match[str]) -> str:
    name, value = span.groups()
    name = RENAMED_PARAMETERS.get(name, name)
    if name not in PARAMETERS_WITH_FLAGS:
        return span[0]
    flag = format_flag(name)
    if value in ("", "True"):
        return flag
    if (name, value) == ("header", "False"):
        return "--no-header"
    if value in ("False", "None"):
        return f"no {flag}"
    return f"{flag} {value.strip('[]"\'')}"

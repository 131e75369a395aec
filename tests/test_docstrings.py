"""Every public docstring is complete numpydoc, and its examples run."""

import doctest
import inspect
from dataclasses import make_dataclass
from pkgutil import resolve_name

import matplotlib.pyplot as plt
import pytest
from numpydoc.docscrape import NumpyDocString
from numpydoc.validate import validate

import disen
from docs.public_api import MODULES, get_public_methods, get_public_names

IGNORED_CHECKS = {
    "GL01",  # the summary starts on the line of the quotes
    "GL02",  # a one-line docstring ends on that line
    "ES01",  # an extended summary is optional
    "SA01",  # so is "See Also"
    "EX01",  # examples have their own test
    "SS05",  # rejects any summary whose first word ends in "s", such as "Process"
    "PR06",  # rejects "integer" and "string" in prose such as "dict of string to int"
    "PR08",  # a description may start with a value or a name
    "RT04",
}


def get_method_names(name):
    value = resolve_name(name)
    methods = get_public_methods(value) if inspect.isclass(value) else []
    return [f"{name}.{method}" for method in methods]


def is_result_type(value):
    """Return whether `value` is a record that users receive, and do not construct."""
    if not inspect.isclass(value) or value.__name__ in disen.__all__:
        return False
    sections = NumpyDocString(inspect.getdoc(value))
    return bool(sections["Attributes"]) and not sections["Parameters"]


def has_own_docstring(value):
    """Return False for an inherited docstring, and for a dataclass's generated one."""
    docstring = value.__doc__  # unlike inspect.getdoc, this does not search base classes
    return bool(docstring) and not docstring.startswith(f"{value.__name__}(")


def find_parameters_without_default(value):
    """Return the optional parameters whose type line states no default."""
    types = {
        name: entry.type
        for entry in NumpyDocString(inspect.getdoc(value))["Parameters"]
        for name in entry.name.split(", ")
    }
    return [
        name
        for name, parameter in inspect.signature(value).parameters.items()
        if parameter.default is not parameter.empty
        and name in types
        and "default" not in types[name]
        and not (parameter.default is None and "optional" in types[name])
    ]


NAMES = [f"{module}.{name}" for module in MODULES for name in get_public_names(module)]
NAMES_AND_METHODS = [each for name in NAMES for each in (name, *get_method_names(name))]


@pytest.mark.parametrize("name", NAMES_AND_METHODS)
def test_docstring_is_complete_numpydoc(name):
    value = resolve_name(name)
    assert has_own_docstring(value)
    ignored = IGNORED_CHECKS | ({"PR01"} if is_result_type(value) else set())
    errors = [message for code, message in validate(name)["errors"] if code not in ignored]
    errors += [f"{each} has no default" for each in find_parameters_without_default(value)]
    if name in NAMES and not is_result_type(value) and ">>>" not in value.__doc__:
        errors.append("No example")
    if errors:
        pytest.fail(f"{name}: {'; '.join(errors)}", pytrace=False)


@pytest.mark.parametrize(
    "name", [name for name in NAMES_AND_METHODS if ">>>" in str(resolve_name(name).__doc__)]
)
def test_docstring_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    test = doctest.DocTestParser().get_doctest(
        resolve_name(name).__doc__, {}, name, None, 0
    )
    runner = doctest.DocTestRunner(
        verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS
    )
    failures = []
    runner.run(test, out=failures.append)
    plt.close("all")
    assert not failures, "".join(failures)


def test_inherited_and_generated_docstrings_do_not_count():
    assert has_own_docstring(NumpyDocString)
    assert not has_own_docstring(type("Subclass", (NumpyDocString,), {}))
    assert not has_own_docstring(make_dataclass("Point", ["x"]))

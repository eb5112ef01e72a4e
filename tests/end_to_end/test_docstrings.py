"""Docstrings are the reference: each public name has its arguments, a place on a page, and an example."""

import doctest
import importlib
import inspect
import re

import pytest

import augd
from tests.support.servers import ROOT

MODULES = [
    "augd",
    *(f"augd.{name}" for name in ("augmend", "io", "monai", "nnunet", "ray", "recipes", "torch", "torchio")),
]

# The pages on transforms explain these once, for all that take them.
COMMON_TO_TRANSFORMS = {"p", "only", "per", "p_channel", "units"}
# Other libraries call these hooks, and document them. `tf_map` only raises an error that says what to use instead.
NOT_FOR_USERS = {"apply_transform", "get_dataloaders", "randomize", "set_random_state", "tf_map"}

# Each module is imported inside its tests, so `-k core` does not wait for MONAI and nnU-Net.
each_module = pytest.mark.parametrize("module", MODULES, ids=lambda name: name.partition(".")[2] or "core")


def exported(module):
    """The classes and functions of a module's `__all__`, by their full names."""
    imported = importlib.import_module(module)
    found = {f"{module}.{name}": getattr(imported, name) for name in imported.__all__}
    return {name: value for name, value in found.items() if not inspect.ismodule(value)}


def members(kind):
    """The public methods and properties that augd gives a class, inherited ones included."""
    ours = [base for base in getattr(kind, "__mro__", ()) if base.__module__.partition(".")[0] == "augd"]
    found = {name: value for base in reversed(ours) for name, value in vars(base).items()}
    return {
        name: getattr(value, "fget", getattr(value, "__func__", value))
        for name, value in found.items()
        if (name == "__call__" or not name.startswith("_"))
        and name not in NOT_FOR_USERS
        and (inspect.isfunction(value) or isinstance(value, property | classmethod | staticmethod))
    }


def public(module):
    found = exported(module)
    return found | {f"{owner}.{name}": each for owner, kind in found.items() for name, each in members(kind).items()}


def arguments_of(value):
    """What a caller passes. A constructor counts if augd defines it, and users may call it."""
    if inspect.isclass(value) and (
        value is augd.Draw or not getattr(value.__init__, "__module__", "").startswith("augd")
    ):
        return set()
    names = set(inspect.signature(value).parameters) - {"self", "cls"}
    return names - COMMON_TO_TRANSFORMS if inspect.isclass(value) and issubclass(value, augd.Transform) else names


def documented_arguments(value):
    section = re.search(r"^Args:\n((?:(?:    .*)?\n)*)", inspect.cleandoc(value.__doc__ or "") + "\n", re.MULTILINE)
    return set(re.findall(r"^    \**(\w+):", section[1], re.MULTILINE)) if section else set()


def example_of(value):
    return "".join(each.source for each in doctest.DocTestParser().get_examples(value.__doc__ or ""))


@each_module
def test_every_name_has_an_example(module):
    """A method needs none of its own if its class's example shows it."""
    missing = []
    for name, value in exported(module).items():
        missing += [] if example_of(value) else [name]
        for member, function in members(value).items():
            is_shown = member == "__call__" or re.search(rf"\b{member}\b", example_of(value))
            missing += [] if is_shown or example_of(function) else [f"{name}.{member}"]
    assert missing == []


@each_module
def test_every_argument_is_documented(module):
    missing = {name: arguments_of(value) - documented_arguments(value) for name, value in public(module).items()}
    assert {name: arguments for name, arguments in missing.items() if arguments} == {}


@each_module
def test_every_name_is_on_one_reference_page_and_in_the_index(module):
    pages = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs/reference").glob("*.md"))
    shown = re.findall(r"^::: (\S+)$", pages, re.MULTILINE)
    assert [name for name in exported(module) if shown.count(name) != 1] == []
    if module != "augd.augmend":  # which has one row for all of its names
        index = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
        assert [name for name in exported(module) if f"#{name})" not in index] == []


def test_the_warnings_start_with_the_words_that_users_filter_on():
    page = (ROOT / "docs/reference/errors.md").read_text(encoding="utf-8")
    openings = re.findall(r"^\| `([^`]+)` \|", page, re.MULTILINE)
    source = "".join(file.read_text(encoding="utf-8") for file in (ROOT / "client").rglob("*.py"))
    assert openings
    assert [words for words in openings if f'"{words}' not in source] == []

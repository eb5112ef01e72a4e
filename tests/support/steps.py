"""Running one step, and reading what it drew."""

import ast
import re

from numpy.testing import assert_allclose

import augd

# Rows that end inside a vector and rows of two tiles, a single line, and more rows than a tile has.
SHAPES = [(37, 141), (1, 5), (9, 10, 11), (6, 35, 40)]


def apply(step, image, axes=None, key=0, **options):
    steps = step if isinstance(step, list) else [step]
    return augd.Pipeline(steps, axes=axes or "ZYX"[-image.ndim :], **options)(image, key=key)


def drawn(step, image, axes=None, key=0, **options):
    """The step's values, to the four digits that a draw's repr shows."""
    text = repr(augd.Pipeline([step], axes=axes or "ZYX"[-image.ndim :], **options).draw(image, key=key))
    call = ast.parse(re.search(r"\n  (.*)>", text)[1], mode="eval").body
    return {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}


def assert_close(result, wanted, share=2e-5):
    assert_allclose(result, wanted, 0, share * abs(wanted).max())

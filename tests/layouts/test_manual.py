"""The examples in the manual and in the docstrings run as shown."""

import doctest
import re
from pathlib import Path

import pytest

from tilefoundry._jit.layouts import algebra, atoms, layout, swizzle, tiled_mma

MANUAL = Path(__file__).parents[2] / "docs" / "layouts.md"


def test_the_manual():
    text = re.sub(r"(?m)^```.*$", "", MANUAL.read_text())
    examples = doctest.DocTestParser().get_doctest(text, {}, MANUAL.name, str(MANUAL), 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
    assert attempted and not failed


@pytest.mark.parametrize("module", [algebra, atoms, layout, swizzle, tiled_mma])
def test_the_docstrings(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed

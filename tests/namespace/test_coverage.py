"""The page of compiled functions follows the code."""

import runpy
from pathlib import Path

import numpy as np
import pytest


@pytest.mark.skipif(not hasattr(np, "matvec"), reason="the page lists functions of NumPy 2.2")
def test_the_page_is_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "write_coverage.py"))
    assert script["PAGE"].read_text() == script["page"](), "run python docs/write_coverage.py"

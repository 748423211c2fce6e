"""Skip markers for tests that need Cornac or torch, which are optional."""

from importlib.util import find_spec

import pytest

needs_cornac = pytest.mark.skipif(find_spec("cornac") is None, reason="needs the cornac extra")
needs_torch = pytest.mark.skipif(
    find_spec("torch") is None, reason="needs torch, which is not installed"
)

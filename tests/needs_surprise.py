"""Skip markers for tests that need Surprise, which lacks wheels for some platforms."""

from importlib.util import find_spec

import pytest

needs_surprise = pytest.mark.skipif(
    find_spec("surprise") is None, reason="needs scikit-surprise, which is not installed"
)
ENGINES = ["native", pytest.param("surprise", marks=needs_surprise)]

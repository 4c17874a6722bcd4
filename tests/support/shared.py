"""Public reports and the real corpus. They are kept beside the repository, not in it."""

from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
SHARED = REPOSITORY.parent / "shared"

needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="needs the reports and the corpus in ../shared"
)

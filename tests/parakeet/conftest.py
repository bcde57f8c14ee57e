import pytest

import stapes
from support import parakeet_stand_in


@pytest.fixture(scope="session")
def parakeet_folder(tmp_path_factory):
    return parakeet_stand_in.write_folder(tmp_path_factory.mktemp("models") / "small-parakeet")


@pytest.fixture(scope="session")
def small(parakeet_folder):
    """Random weights, in F32."""
    return stapes.load(parakeet_folder, "F32")

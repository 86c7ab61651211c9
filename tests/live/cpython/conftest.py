import pytest

from support.pythons import build_layers


@pytest.fixture(scope="session")
def layers(tmp_path_factory):
    return build_layers(tmp_path_factory.mktemp("layers"))

import pytest

from support.site import Site


@pytest.fixture
def site(tmp_path, no_driver):
    return Site(tmp_path, no_driver)

"""A private kernel cache for each run, and the `backend` fixture."""

import pytest

from tilefoundry._jit.backends.select import gpu_is_usable


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEFOUNDRY_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(params=["cpu", "simulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    return request.param


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not gpu_is_usable():
        pytest.skip("needs an NVIDIA GPU")

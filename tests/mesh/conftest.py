import pytest

import tilefoundry as tf


@pytest.fixture(
    params=["reference", "simulator", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)
def run(request):
    """Calls a function on one back end, which must follow its placements as written."""

    def call(function, *arguments, strict=True, **options):
        return tf.jit(function, backend=request.param, strict=strict)(*arguments, **options)

    return call

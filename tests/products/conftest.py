import pytest

import tilefoundry as tf
from tilefoundry._jit import plan
from tilefoundry._jit.backends import select
from tilefoundry._jit.products import attention, gemm
from tilefoundry._jit.target import target_named


@pytest.fixture(params=["simulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    return request.param


@pytest.fixture(params=["sm_90a", "sm_80"])
def run(request, backend, monkeypatch):
    """Calls a function with the products of that card. A later one runs an earlier one's too."""
    target = target_named(request.param)
    monkeypatch.setattr(plan, "tile_products", lambda graph, _: gemm.tile_products(graph, target))
    monkeypatch.setattr(
        plan, "fuse_attention", lambda graph, _: attention.fuse_attention(graph, target)
    )
    monkeypatch.setattr(
        plan,
        "place",
        lambda group, own, place=plan.place: place(group, target if own.is_gpu else own),
    )
    select._runner.cache_clear()
    yield lambda function, *arguments: tf.jit(function, backend=backend)(*arguments)
    select._runner.cache_clear()

"""Checks and times sorting, searching and counting: python -m benchmarks.ordering [--device cuda]

On the CPU the rival is NumPy. On a GPU the rivals are CuPy and PyTorch, where they are installed.
"""

import argparse
import importlib
import importlib.util
import time

import numpy as np

import tilefoundry as tf

BINS = 256
# Each case: a function of values, sorted edges and labels, then PyTorch's spelling of it.
CASES = {
    "sort": (lambda x, e, k: np.sort(x), lambda t, x, e, k: t.sort(x).values),
    "argsort": (
        lambda x, e, k: np.argsort(x, kind="stable"),
        lambda t, x, e, k: t.argsort(x, stable=True),
    ),
    "searchsorted": (
        lambda x, e, k: np.searchsorted(e, x),
        lambda t, x, e, k: t.searchsorted(e, x),
    ),
    "histogram": (
        lambda x, e, k: np.histogram(x, BINS, (0, 1))[0],
        lambda t, x, e, k: t.histc(x, BINS, 0, 1),
    ),
    "bincount": (
        lambda x, e, k: np.bincount(k, minlength=BINS),
        lambda t, x, e, k: t.bincount(k, minlength=BINS),
    ),
    "cumsum": (lambda x, e, k: np.cumsum(k), lambda t, x, e, k: t.cumsum(k, 0)),
}
SHAPES = [(1000,), (100_000,), (10_000_000,), (100_000, 16), (1000, 1000)]
BY_ROWS = ("sort", "argsort")


def seconds(function, arguments, wait):
    """The best of three batches, each of about 20 ms. A slow call is timed once."""

    def batch(calls):
        start = time.perf_counter()
        for _ in range(calls):
            function(*arguments)
        wait()
        return (time.perf_counter() - start) / calls

    once = batch(1)
    return once if once > 0.2 else min(batch(1 + int(0.02 / once)) for _ in range(3))


def rivals(name, on_host, device):
    """Each one's name, function and arguments."""
    function, in_torch = CASES[name]
    if device == "cpu":
        yield "NumPy", function, on_host
        return
    if importlib.util.find_spec("cupy"):
        yield "CuPy", function, list(map(importlib.import_module("cupy").asarray, on_host))
    if importlib.util.find_spec("torch"):
        torch = importlib.import_module("torch")
        yield "PyTorch", in_torch, [torch, *(torch.from_numpy(x).cuda() for x in on_host)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("cases", nargs="*", default=list(CASES))
    options, rng = parser.parse_args(), np.random.default_rng(0)
    device = options.device

    def wait():
        if device == "cuda":
            importlib.import_module("cuda.bindings.driver").cuCtxSynchronize()

    for shape in SHAPES:
        edges, labels = np.sort(rng.random(1000, "f4")), rng.integers(0, BINS, shape)
        on_host = [rng.random(shape, "f4"), edges, labels]
        ours = on_host if device == "cpu" else [tf.asarray(x, device=device) for x in on_host]
        for name in (name for name in options.cases if len(shape) == 1 or name in BY_ROWS):
            function = CASES[name][0]
            jitted, start = tf.jit(function), time.perf_counter()
            result = np.asarray(jitted(*ours))
            first = time.perf_counter() - start
            np.testing.assert_array_equal(result, function(*on_host), name)
            times = "  ".join(
                f"{who} {seconds(call, arguments, wait) * 1e3:9.3f} ms"
                for who, call, arguments in [("ours", jitted, ours), *rivals(name, on_host, device)]
            )
            print(f"{name:13}{shape!s:14} first call {first:4.1f} s  {times}", flush=True)


if __name__ == "__main__":
    main()

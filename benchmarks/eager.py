"""Times operations on small arrays outside `tf.jit`, beside CuPy's, or NumPy's with no GPU.

python benchmarks/eager.py [--device cpu|cuda]

On a GPU it fails if an operation misses the target.
"""

import argparse
import sys

import numpy as np
from run import seconds_a_call

import tilefoundry as tf

# A view launches nothing, so CuPy's takes a fraction of this. Ours may take as long as a launch.
TARGET_SECONDS = 10e-6
NOISE = 1.1
SHAPES = [(32, 32), (1000,), (7, 5, 3)]
OPERATIONS = {
    "a + b": lambda xp, a, b, mask: a + b,
    "a * 2.0": lambda xp, a, b, mask: a * 2.0,
    "exp(a)": lambda xp, a, b, mask: xp.exp(a),
    "a.sum()": lambda xp, a, b, mask: a.sum(),
    "sum(a, axis=0)": lambda xp, a, b, mask: xp.sum(a, axis=0),
    "a[1:]": lambda xp, a, b, mask: a[1:],
    "a.T": lambda xp, a, b, mask: a.T,
    "where(mask, a, b)": lambda xp, a, b, mask: xp.where(mask, a, b),
    "a += b": lambda xp, a, b, mask: a.__iadd__(b),
}


def operands(put):
    draw = np.random.default_rng(0).integers
    hosts = [[draw(-1, 2, shape).astype("f4") / 2**20 for _ in "ab"] for shape in SHAPES]
    return [(put(a), put(b), put(a > 0)) for a, b in hosts]


def each(operations, xp, put):
    """Takes the shapes and the operations in turn, so that no call is like the one before."""
    calls = [(f, (xp, *arrays)) for arrays in operands(put) for f in operations]
    return lambda: [f(*arguments) for f, arguments in calls]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    devices = tf.__array_namespace_info__().devices()
    parser.add_argument("--device", default="cuda" if len(devices) > 1 else "cpu")
    device = parser.parse_args().device
    if device == "cpu":
        peer, get, wait = np, np.asarray, lambda _: None
    else:
        import cupy as peer

        get, wait = peer.asnumpy, lambda _: peer.cuda.runtime.deviceSynchronize()
    cases = {name: [f] for name, f in OPERATIONS.items()} | {"mixed": list(OPERATIONS.values())}
    print(f"{'us a call on ' + device:<20}{'tilefoundry':>12}{peer.__name__:>8}")
    misses = []
    for name, operations in cases.items():
        ours = each(operations, tf, lambda x: tf.asarray(x, device=device))
        theirs = each(operations, peer, peer.asarray)
        for got, expected in zip(ours(), theirs(), strict=True):
            np.testing.assert_allclose(np.asarray(got), get(expected), rtol=1e-6, strict=True)
        times = seconds_a_call([(ours, wait), (theirs, wait)])
        mine, peers = (seconds / (len(SHAPES) * len(operations)) for seconds in times)
        print(f"{name:<20}{mine * 1e6:>12.2f}{peers * 1e6:>8.2f}")
        if mine > max(peers * NOISE, TARGET_SECONDS):
            misses.append(name)
    if misses and device != "cpu":
        sys.exit(f"Slower than CuPy and than {TARGET_SECONDS * 1e6:.0f} us: {', '.join(misses)}")


if __name__ == "__main__":
    main()

"""Times tilefoundry beside each installed peer, after checking its outputs.

python benchmarks/run.py [--device cpu|cuda] [--no-peers] [CASE ...]
"""

import argparse
import statistics
import time

import contenders
import numpy as np
from programs import CASES, CPU_HEADLINE, CPU_SPEEDUP, programs

BATCHES = 7
BATCH_SECONDS = 0.03
CHECKED_ROWS = 64
# Programs whose rows are independent are checked on the first and last rows of a large case.
ROW_WISE = ("bias_gelu", "softmax", "add_rmsnorm", "logsumexp", "nearest_centre")


def seconds_a_call(runs):
    """Medians over batches of back-to-back calls. The runs take turns, to share any noise."""

    def batch(call, wait, count):
        start = time.perf_counter()
        for _ in range(count):
            result = call()
        wait(result)
        return (time.perf_counter() - start) / count

    for run in runs:
        batch(*run, 2)
    counts = [max(2, int(BATCH_SECONDS / batch(*run, 3))) for run in runs]
    rounds = [[batch(*run, n) for run, n in zip(runs, counts, strict=True)] for _ in range(BATCHES)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def check(case, dtype, inputs, outputs):
    """Against NumPy on the same inputs, to within the rounding of the output."""
    rows = len(inputs[0])
    if case.program in ROW_WISE:
        parts = [slice(0, CHECKED_ROWS), slice(rows - CHECKED_ROWS, rows)]
    elif case.program == "jacobi":
        parts = [slice(0, CHECKED_ROWS)]
    else:
        parts = [...]
    for part in parts:
        given = [contenders.to_numpy(x[part] if x.shape == inputs[0].shape else x) for x in inputs]
        if case.program == "nbody" and rows > 4096:
            apart = given[0][None] - given[0][:CHECKED_ROWS, None]
            pull = given[1] / ((apart**2).sum(-1) + 1e-3) ** 1.5
            expected, part = ((apart * pull[..., None]).sum(1),), slice(0, CHECKED_ROWS)
        else:
            expected = as_tuple(programs(contenders.NUMPY, "float64")[case.program](*given))
        for want, got in zip(expected, outputs, strict=True):
            got = contenders.to_numpy(got[part])
            if case.program == "jacobi":  # the cut edge spoils a row a step
                want, got = want[:-17], got[:-17]
            error = np.linalg.norm(got - want) / np.linalg.norm(want)
            # Eight saturating layers magnify each rounding.
            most = 4e-3 if dtype == "bfloat16" else 0.1 if case.program == "small_chain" else 2e-5
            assert error < most, f"{case.name} is off by {error}"


def copy_rate(gpu):
    """Bytes read plus bytes written a second, by the fastest plain copy at hand."""
    values = np.random.default_rng(0).random(1 << (28 if gpu else 24), np.float32)
    ours = contenders.ours(gpu)
    source, target = (ours.load(values.copy(), "float32") for _ in range(2))
    jitted = ours.compile(lambda a, b: np.copyto(a, b))
    runs = [(lambda: jitted(target, source), ours.wait)]
    if hasattr(target, "copy_") or not gpu:
        runs.append((lambda: target.__setitem__(..., source), ours.wait))
    return 2 * values.nbytes / min(seconds_a_call(runs))


def measure(case, gpu, field):
    dtype = case.dtype if gpu else "float32"
    rng = np.random.default_rng(0)
    values = [
        rng.standard_normal(s, np.float32) for s in (case.gpu_shapes if gpu else case.cpu_shapes)
    ]
    runs = []
    for contender in field:
        function = contender.compile(programs(contender.dialect, dtype)[case.program])
        inputs = [contender.load(x, dtype) for x in values]
        runs.append((lambda f=function, xs=inputs: f(*xs), contender.wait))
        if contender is field[0]:
            outputs = as_tuple(function(*inputs))
            check(case, dtype, inputs, outputs)
            traffic = sum(x.nbytes for x in (*inputs, *outputs))
            kernels = len(function.lower(*inputs, target="auto").kernels)
    return seconds_a_call(runs), traffic, kernels


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.cases) - {case.name for case in CASES}:
        parser.error(f"unknown case {min(unknown)}; choose from {[case.name for case in CASES]}")
    gpu = options.device == "cuda"
    field = [contenders.ours(gpu), *([] if options.no_peers else contenders.peers(gpu))]
    rate = copy_rate(gpu)
    print(f"A copy moves {rate / 1e9:.0f} GB/s. Times are in microseconds a call.")
    head = ["kernels", *(contender.name for contender in field), "best JIT / us", "of floor"]
    print(f"{'':20}" + "".join(f"{title:>14}" for title in head))
    over_numpy = []
    for case in CASES:
        if case.name not in (options.cases or [case.name]) or not (gpu or case.cpu_shapes):
            continue
        times, traffic, kernels = measure(case, gpu, field)
        by_name = {contender.name: t for contender, t in zip(field, times, strict=True)}
        jits = [t for name, t in by_name.items() if name not in ("tilefoundry", "NumPy")]
        share, headline = traffic / rate / times[0], not gpu and case.name in CPU_HEADLINE
        missed = share < (case.floor or 0) if gpu else headline and times[0] > min(jits or times)
        if headline and "NumPy" in by_name:
            over_numpy.append(by_name["NumPy"] / times[0])
        cells = [kernels, *(f"{t * 1e6:.1f}" for t in times)]
        cells += [f"{min(jits) / times[0]:.2f}" if jits else "", f"{share:.0%}"]
        row = f"{case.name:20}" + "".join(f"{cell:>14}" for cell in cells)
        print(row + "  under target" * missed, flush=True)
    if len(over_numpy) == len(CPU_HEADLINE):
        mean = statistics.geometric_mean(over_numpy)
        print(f"{', '.join(CPU_HEADLINE)}: {mean:.1f} times NumPy (target {CPU_SPEEDUP})")


if __name__ == "__main__":
    main()

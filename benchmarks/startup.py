"""Times the import and first calls, each in a fresh process, and fails if one misses its target.

python benchmarks/startup.py [--device cpu|cuda]

The first calls of all cases share a process, so the earliest also pays for loading the back end.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

IMPORT_SECONDS = 0.1
# Medians over the cases, on a GPU.
FIRST_CALL_SECONDS = {"empty cache": 0.2, "warm disk": 0.02}
IMPORTS = 5
TIMED_IMPORT = """
import time, numpy
start = time.perf_counter()
import ml_dtypes
middle = time.perf_counter()
import tilefoundry
print([time.perf_counter() - start, middle - start])
"""


def first_calls(gpu):
    import contenders
    import numpy as np
    from programs import CASES, programs

    ours, seconds = contenders.ours(gpu), {}
    for case in CASES:
        if not (shapes := case.gpu_shapes if gpu else case.cpu_shapes):
            continue
        dtype = case.dtype if gpu else "float32"
        inputs = [ours.load(np.zeros(shape, np.float32), dtype) for shape in shapes]
        function = ours.compile(programs(ours.dialect, dtype)[case.program])
        ours.wait(None)
        start = time.perf_counter()
        result = function(*inputs)
        seconds[case.name] = time.perf_counter() - start
        ours.wait(result)
    return seconds


def reply(*arguments, **environment):
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment  # as when installed
    return json.loads(subprocess.check_output([sys.executable, *arguments], env=environment))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--once", action="store_true", help="print this process's first calls")
    options = parser.parse_args()
    if options.once:
        return print(json.dumps(first_calls(options.device == "cuda")))
    importing, dependency = min(reply("-c", TIMED_IMPORT) for _ in range(IMPORTS))
    print(f"import tilefoundry adds {importing * 1e3:.0f} ms to NumPy's import")
    print(f"Of that, ml_dtypes takes {dependency * 1e3:.0f} ms")
    misses = ["import"] * (importing > IMPORT_SECONDS)
    with tempfile.TemporaryDirectory() as folder:
        command = __file__, "--once", "--device", options.device
        runs = {name: reply(*command, TILEFOUNDRY_CACHE_DIR=folder) for name in FIRST_CALL_SECONDS}
    print(f"{'first call, ms':20}" + "".join(f"{name:>14}" for name in runs))
    for name, run in runs.items():
        run["median"] = statistics.median(run.values())
        misses += [name] * (options.device == "cuda" and run["median"] > FIRST_CALL_SECONDS[name])
    for case in runs["empty cache"]:
        print(f"{case:20}" + "".join(f"{run[case] * 1e3:14.1f}" for run in runs.values()))
    if misses:
        sys.exit(f"Over the target: {', '.join(misses)}")


if __name__ == "__main__":
    main()

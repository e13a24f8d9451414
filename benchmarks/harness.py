"""Compiles, checks and times a list of trials, for run.py and sweep.py.

The work is done in child processes, so that a crash, a hang or a spoilt CUDA context costs one
trial and not the run.
"""

import gc
import json
import math
import multiprocessing
import os
import platform
import statistics
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import contenders
import inputs
import numpy as np
from programs import Cut

OURS = "tilefoundry"
BATCHES = 7
BATCH_SECONDS = 0.02
CHECKED_ROWS = 64
CHECKED_WHOLE = 1 << 14  # elements
TOLERANCES = {"float16": 1e-3, "bfloat16": 4e-3, "float32": 2e-5, "float64": 1e-11}
# The inputs that all compiling processes may hold at once. Results and temporaries come on top.
COMPILING_BYTES = {True: 16 << 30, False: 2 << 30}


@dataclass(frozen=True)
class Trial:
    name: str
    programs: Callable  # from a dialect and a dtype to the programs by name
    program: str
    dtype: str
    inputs: tuple[inputs.Input, ...]
    cut: Cut | None = None
    slack: float = 1
    reads: int = 1
    layout: str = "dense"

    @property
    def nbytes(self):
        return sum(math.prod(x.shape) for x in self.inputs) * inputs.ITEMSIZES[self.dtype]

    def written_in(self, dialect, dtype=None):
        return self.programs(dialect, dtype or self.dtype)[self.program]

    def arrays(self, gpu):
        fill = inputs.on_gpu if gpu else inputs.on_host
        return inputs.make(self.inputs, self.dtype, self.layout, fill)


def seconds_a_call(runs):
    """Medians over batches of back-to-back calls. The runs take turns, to share any noise."""

    def batch(call, wait, count):
        start = time.perf_counter()
        for _ in range(count):
            result = call()
        wait(result)
        return (time.perf_counter() - start) / count

    def estimate(run):
        first = batch(*run, 1)
        return batch(*run, 4 if first < BATCH_SECONDS / 2 else 1)

    estimates, times = [estimate(run) for run in runs], [[] for _ in runs]
    for turn in range(BATCHES):
        for run, seconds, found in zip(runs, estimates, times, strict=True):
            if turn < 3 or turn * seconds < BATCHES * BATCH_SECONDS:  # slow calls get three turns
                found.append(batch(*run, max(1, round(BATCH_SECONDS / seconds))))
    return [statistics.median(found) for found in times]


def copy_rate(gpu):
    """Bytes read plus bytes written a second, by the fastest plain copy at hand."""
    ours, specs = contenders.ours(gpu), [inputs.Input((1 << (28 if gpu else 24),))] * 2
    source, target = inputs.make(specs, "float32", "", inputs.on_gpu if gpu else inputs.on_host)
    jitted = ours.compile(lambda a, b: np.copyto(a, b))
    copies = (partial(jitted, target, source), partial(target.__setitem__, ..., source))
    return 2 * source.nbytes / min(seconds_a_call([(copy, ours.wait) for copy in copies]))


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def _parts(cut, shape):
    """For each end of the arrays: the slices of inputs and outputs, and the part that is right."""
    extent = shape[cut.axis] if cut else 0
    size = max(1, min(CHECKED_ROWS, extent // 8))
    if not cut or math.prod(shape) <= CHECKED_WHOLE or size + cut.halo + cut.shrinks >= extent:
        return [(..., ..., ...)]

    def along(start, stop):
        return (*[slice(None)] * cut.axis, slice(start, stop))

    made, read = size + cut.halo, size + cut.halo + cut.shrinks
    return [
        (along(0, read), along(0, made), along(0, size)),
        (along(-read, None), along(-made, None), along(-size, None)),
    ]


def check(trial, gpu, arrays, outputs):
    """Against the plain program in float64, on the same device. Gives what is wrong, if any."""
    dialect = contenders.torch_dialect() if gpu else contenders.NUMPY
    reference, allowed = trial.written_in(dialect, "float64"), TOLERANCES[trial.dtype] * trial.slack

    def norm(x):
        return math.sqrt(float((x * x).sum()))

    for part, made, right in _parts(trial.cut, trial.inputs[0].shape):
        given = [x[part] if trial.cut and i < trial.cut.inputs else x for i, x in enumerate(arrays)]
        given = [
            dialect.cast(x, "float64") if spec.dtype(trial.dtype) == trial.dtype else x
            for x, spec in zip(given, trial.inputs, strict=True)
        ]
        for want, got in zip(as_tuple(reference(*given)), outputs, strict=True):
            if want.shape != got[made].shape:
                return f"the shape is {tuple(got[made].shape)}, not {tuple(want.shape)}"
            want, got = want[right], got[made][right]
            if "int" in str(want.dtype):  # rounding may turn a near tie
                error = float((got != want).sum()) / math.prod(want.shape) / 50
            else:
                error = norm(dialect.cast(got, "float64") - want) / (norm(want) or 1)
            if not error < allowed:
                return f"off by {error:.2g}, where {allowed:.2g} is allowed"
    return None


@cache
def _field(gpu, peers):
    """`peers` is "all", "numpy" or "none"."""
    plain = [contenders.PLAIN] * (peers == "numpy" and not gpu)
    return [contenders.ours(gpu), *(contenders.peers(gpu) if peers == "all" else plain)]


def _brief(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"


def _precompile(trial, gpu, peers):
    arrays, errors = trial.arrays(gpu), {}
    for contender in _field(gpu, peers):
        if contender is not contenders.PLAIN:
            try:
                contender.prepare(trial.dtype)
                function = contender.compile(trial.written_in(contender.dialect))
                contender.precompile(function, *map(contender.adopt, arrays))
            except Exception as error:
                errors[contender.name] = _brief(error)
    return {"errors": errors}


def _measure(trial, gpu, peers):
    arrays, runs, found, errors = trial.arrays(gpu), {}, {}, {}
    for contender in _field(gpu, peers):
        try:
            contender.prepare(trial.dtype)
            function = contender.compile(trial.written_in(contender.dialect))
            call = partial(function, *map(contender.adopt, arrays))
            outputs = as_tuple(call())
            contender.wait(outputs)
            runs[contender.name] = (call, contender.wait)
            if contender.name == OURS:
                read = sum(x.nbytes for x in arrays)
                found["traffic"] = trial.reads * read + sum(x.nbytes for x in outputs)
                if wrong := check(trial, gpu, arrays, outputs):
                    errors["check"] = wrong
                found["kernels"] = len(function.lower(*arrays, target="auto").kernels)
        except Exception as error:
            errors[contender.name] = _brief(error)
        outputs = None
        if gpu and trial.nbytes > 1 << 28:
            sys.modules["torch"].cuda.empty_cache()  # the others cannot use what PyTorch keeps
    times = seconds_a_call(list(runs.values()))
    return found | {"seconds": dict(zip(runs, times, strict=True)), "errors": errors}


def _machine(gpu, peers):
    names, rate = [contender.name for contender in _field(gpu, peers)], copy_rate(gpu)
    device = sys.modules["torch"].cuda.get_device_name() if gpu else platform.machine() + " CPU"
    loaded = (name for name in ("numpy", "torch", "jax") if name in sys.modules)
    versions = {name: str(sys.modules[name].__version__) for name in loaded}
    return {"device": device, "versions": versions, "contenders": names, "copy_rate": rate}


def _is_usable():
    """After a fault in a kernel, every later CUDA call of the process fails."""
    torch = sys.modules.get("torch")
    try:
        if torch and torch.cuda.is_initialized():
            torch.cuda.synchronize()
            if torch.cuda.memory_allocated() > 1 << 28:  # a full collection is slow
                gc.collect()
            torch.cuda.empty_cache()
    except Exception:
        return False
    return True


def _serve(pipe):
    usable = True
    while usable and (task := pipe.recv()):
        try:
            reply = task()
        except Exception as error:
            reply = {"errors": {"run": _brief(error)}}
        if "memory" in str(reply.get("errors")).lower():  # JAX's pool never shrinks
            usable = False
        usable = usable and _is_usable()
        pipe.send((reply, usable))


class _Child:
    """Runs tasks in another process, which is replaced when it is lost."""

    def __init__(self, patience):
        self.patience, self.process = patience, None

    def run(self, *task):
        if not self.process:
            context = multiprocessing.get_context("spawn")
            self.pipe, theirs = context.Pipe()
            self.process = context.Process(target=_serve, args=(theirs,))
            self.process.start()
            theirs.close()
        reply, usable = {"errors": {"run": f"no result in {self.patience:g} s"}}, False
        try:
            self.pipe.send(partial(*task))
            if self.pipe.poll(self.patience):
                reply, usable = self.pipe.recv()
        except (EOFError, OSError):
            reply = {"errors": {"run": "the process died"}}
        if not usable:
            self.close()
        return reply

    def close(self):
        if self.process:
            self.process.kill()
            self.process.join()
            self.process = None


def _fill_caches(trials, gpu, peers, jobs, patience):
    waiting, held, changed = sorted(trials, key=lambda t: -t.nbytes), [], threading.Condition()

    def next_that_fits():
        room = COMPILING_BYTES[gpu] - sum(held)
        return next((trial for trial in waiting if trial.nbytes <= room or not held), None)

    def work(_):
        child = _Child(patience)
        try:
            while True:
                with changed:
                    changed.wait_for(lambda: not waiting or next_that_fits())
                    if not (trial := next_that_fits()):
                        return
                    waiting.remove(trial)
                    held.append(trial.nbytes)
                for who, why in child.run(_precompile, trial, gpu, peers)["errors"].items():
                    print(f"Not compiled ahead: {trial.name}, {who}: {why}", flush=True)
                with changed:
                    held.remove(trial.nbytes)
                    changed.notify_all()
        finally:
            child.close()

    start = time.perf_counter()
    # Otherwise each process would start a pool of compilers of its own.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(work, range(jobs)))
    print(f"{jobs} processes compiled for {time.perf_counter() - start:.0f} s.", flush=True)


def add_options(parser):
    add = parser.add_argument
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--no-peers", action="store_true")
    add("--jobs", type=int, default=0, metavar="N", help="first compile in N processes")
    add("--patience", type=float, default=120, metavar="SECONDS", help="the limit for one case")
    add("--json", type=Path, metavar="FILE", help="save the results, after each case")


def _row(width, name, cells):
    return f"{name:{width}}" + "".join(f"{cell:>14}" for cell in cells)


def run_all(trials, options, peers, misses):
    """Prints a table and gives its rows. `misses(trial, row)` lists the targets that one misses."""
    gpu, rows = options.device == "cuda", []
    if gpu and not contenders.installed("torch"):
        sys.exit("On a GPU the inputs are PyTorch's tensors. Install torch.")
    if options.jobs > 0:
        _fill_caches(trials, gpu, peers, options.jobs, options.patience)
    child, width = _Child(options.patience), max(len(trial.name) for trial in trials) + 1
    try:
        machine = child.run(_machine, gpu, peers)
        if "errors" in machine:
            sys.exit(f"The copy rate could not be measured: {machine['errors']['run']}")
        rate, names = machine["copy_rate"], machine["contenders"]
        print(f"{machine['device']}: a copy moves {rate / 1e9:.0f} GB/s. Times are in us a call.")
        print(_row(width, "", ["kernels", *names, "best / ours", "of floor"]), flush=True)
        for trial in trials:
            row = {"name": trial.name, "dtype": trial.dtype, "layout": trial.layout, "seconds": {}}
            row |= {"shapes": [x.shape for x in trial.inputs], "ratio": None, "share": None}
            row |= child.run(_measure, trial, gpu, peers)
            seconds = row["seconds"]
            if OURS in seconds and not {OURS, "check"} & set(row["errors"]):
                theirs = [t for name, t in seconds.items() if name != OURS]
                row["ratio"] = min(theirs) / seconds[OURS] if theirs else None
                row["share"] = row["traffic"] / rate / seconds[OURS]
            row["misses"] = misses(trial, row) if row["share"] else []
            cells = [f"{seconds[name] * 1e6:.1f}" if name in seconds else "-" for name in names]
            cells += [f"{row['ratio']:.2f}" if row["ratio"] else "-"]
            cells += [f"{row['share']:.0%}" if row["share"] else "-"]
            lines = [_row(width, trial.name, [row.get("kernels", "-"), *cells])]
            lines[0] += "".join(f"  {miss}" for miss in row["misses"])
            lines += [f"  FAILED, {who}: {why}" for who, why in row["errors"].items()]
            print("\n".join(lines), flush=True)
            rows.append(row)
            if options.json:
                options.json.parent.mkdir(parents=True, exist_ok=True)
                saved = machine | {"command": " ".join(sys.argv), "rows": rows}
                options.json.write_text(json.dumps(saved, indent=1))
    finally:
        child.close()
    return rows


def print_mean(rows, expected, what, target):
    """A mean that lacks rows says so, as it cannot be held against the target."""
    if not (ratios := [row["ratio"] for row in rows if row["ratio"]]):
        return
    mean = statistics.geometric_mean(ratios)
    line = f"Geometric mean over {len(ratios)} of {expected} {what}: {mean:.2f}x"
    line += f" (target {target}x), least {min(ratios):.2f}x"
    is_whole = len(ratios) == expected and not any(row["errors"] for row in rows)
    print(line + ("  under target" * (mean < target) if is_whole else "  incomplete"))


def exit_status(rows):
    if failed := [row["name"] for row in rows if row["errors"]]:
        print(f"Failed: {', '.join(failed)}")
    return int(bool(failed))

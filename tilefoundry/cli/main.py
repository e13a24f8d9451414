"""The subcommands, their options and their exit codes."""

import argparse
import ast
import json
import math
import platform
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import asdict, fields
from importlib import metadata
from typing import Any, NoReturn

from tilefoundry._jit import VERSION, cache
from tilefoundry._jit.errors import BadValueError, CheckError, Location, TileFoundryError
from tilefoundry._jit.target import target_named
from tilefoundry.checking.checker import Checker, UnknownOutputError
from tilefoundry.checking.criteria import CRITERIA, Criterion
from tilefoundry.cli.loading import UsageError, arguments_for, function_named
from tilefoundry.function import unbound

PASSED, FAULT, USAGE, RAISED = range(4)
_TOLERANCES = {
    "rtol": "relative tolerance of allclose and rel_l2 (default: by dtype)",
    "atol": "absolute tolerance of allclose (default: by dtype)",
    "ulps": "tolerance of ulp (default: 4)",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        raise UsageError(message)


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        options = _parser().parse_args(words)
        return options.run(options) or PASSED
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit) and {"-h", "--help", "--version"} & set(words):
            return PASSED
        code = USAGE if isinstance(error, UsageError | UnknownOutputError) else RAISED
        if isinstance(error, UsageError | TileFoundryError):
            print(f"tilefoundry: error: {error}", file=sys.stderr)
        else:
            traceback.print_exc()
        if "--json" in words:
            _print_json({"ok": False, "error": {"type": _kind(error), "message": str(error)}})
        return code


def _kind(error: BaseException) -> str:
    """Our errors go by the name of the built-in one that they also are."""
    kinds = type(error).__mro__ if type(error).__name__.startswith("Bad") else ()
    return next((k for k in kinds if k.__module__ == "builtins"), type(error)).__name__


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="tilefoundry", description="Check and explain tilefoundry kernels.")
    parser.add_argument("--version", action="version", version=VERSION)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(run: Any) -> argparse.ArgumentParser:
        name, text = run.__name__.lstrip("_"), run.__doc__
        added = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        added.set_defaults(run=run)
        return added

    check, explain = command(_check), command(_explain)
    for add in (check.add_argument, explain.add_argument):
        add("function", metavar="file.py:name")
        add(
            "--inputs",
            nargs="+",
            action="extend",
            metavar="random|FILE",
            help=".npy or .npz files, or random values for the tf.Tensor annotations (default)",
        )
        add(
            "--arg",
            type=_option,
            action="append",
            default=[],
            metavar="NAME=VALUE",
            help="a Python literal for a parameter; may be repeated",
        )
        add("--seed", type=_seed, default=0, help="of the random inputs (default: 0)")
    check.add_argument(
        "--out",
        action="append",
        default=[],
        metavar="NAME",
        help="a key, field or position of the result, or a written parameter (default: all)",
    )
    check.add_argument(
        "--fn", choices=CRITERIA, default=Criterion.name, help="how to compare (default: values)"
    )
    for name, text in _TOLERANCES.items():
        check.add_argument(f"--{name}", type=_tolerance, help=text)
    check.add_argument("--json", action="store_true", help="print the report as JSON")
    explain.add_argument(
        "--target", type=_target, default="sm_90a", help="cpu, auto, or a GPU (default: sm_90a)"
    )
    explain.add_argument("--source", action="store_true", help="also print each kernel's code")
    command(_cache).add_argument("action", choices=("stats", "clear"), nargs="?", default="stats")
    command(_info)
    return parser


def _option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    with suppress(ValueError, SyntaxError):
        return name, ast.literal_eval(value)
    return name, value


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _tolerance(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a finite number of at least 0")


def _target(name: str) -> str:
    try:
        return name if name == "auto" else target_named(name).name
    except BadValueError as error:
        raise argparse.ArgumentTypeError(f"{error.cause}. {error.remedy}") from None


def _call(options: argparse.Namespace) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    function, inputs = function_named(options.function), options.inputs or ["random"]
    return function, *arguments_for(function, inputs, dict(options.arg), options.seed)


def _check(options: argparse.Namespace) -> int:
    """Compare every back end at hand with the reference."""
    kind = CRITERIA[options.fn]
    given = {name: x for name in _TOLERANCES if (x := getattr(options, name)) is not None}
    for name in given.keys() - {field.name for field in fields(kind)}:
        raise UsageError(f"--{name} does not apply to --fn {options.fn}")
    # What the user's code prints must not get into the JSON.
    with redirect_stdout(sys.stderr if options.json else sys.stdout):
        call = _call(options)
        try:
            report = Checker(kind(**given), options.out).check(*call)
        except CheckError as error:
            if (report := error.report) is None:
                raise
    if options.json:
        _print_json({"ok": report.ok, **asdict(report)})
    else:
        print(report)
    return PASSED if report.ok else FAULT


def _print_json(value: Any) -> None:
    def plain(value: Any) -> Any:
        if isinstance(value, Location):
            return value._asdict()
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, tuple | list):
            return list(map(plain, value))
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value

    print(json.dumps(plain(value), indent=2, allow_nan=False))


def _explain(options: argparse.Namespace) -> None:
    """Print a function's plan: its kernels, meshes and layouts."""
    function, args, kwargs = _call(options)
    function, bound = unbound(function)
    plan = function.lower(*bound, *args, target=options.target, **kwargs)
    print(plan, *(kernel.source for kernel in plan.kernels if options.source), sep="\n\n")


def _cache(options: argparse.Namespace) -> None:
    """Show or clear the kernel cache."""
    if options.action == "clear":
        cache.clear()
    sizes = []
    for entry in cache.directory().glob("*"):
        with suppress(OSError):  # another process may remove it
            sizes.append(entry.stat().st_size)
    print(f"{cache.directory()}: {len(sizes)} kernel(s), {sum(sizes)} of {cache.DISK_LIMIT} bytes")


def _info(options: argparse.Namespace) -> None:
    """Print versions, and the GPUs and NVRTC at hand."""
    rows = [("tilefoundry", VERSION), ("Python", platform.python_version())]
    for package in ("numpy", "numba", "llvmlite", "ml_dtypes", "cuda-bindings"):
        with suppress(metadata.PackageNotFoundError):
            rows.append((package, metadata.version(package)))
    for name, value in (*rows, *_cuda(), ("cache", cache.directory())):
        print(f"{name:14}{value}")


def _cuda() -> Iterator[tuple[str, str]]:
    if sys.platform != "linux":
        yield "GPU", "none: the GPU back end needs Linux"
        return
    from tilefoundry._cuda_runtime import device, nvrtc
    from tilefoundry._cuda_runtime.errors import CudaError

    try:
        yield "NVRTC", nvrtc.version()
    except CudaError as error:
        yield "NVRTC", str(error)
    try:
        found = [device.device(number) for number in range(device.count())]
        yield "GPU", ", ".join(f"{gpu.name} (sm_{gpu.capability})" for gpu in found) or "none"
    except CudaError as error:
        yield "GPU", str(error)

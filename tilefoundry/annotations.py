"""Optional annotations of shapes and dtypes, checked at the call."""

import inspect
import operator
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, get_args, get_origin

from tilefoundry._jit import dtypes
from tilefoundry._jit.dtypes import DType, Shape
from tilefoundry._jit.errors import BadTypeError, BadValueError
from tilefoundry.array import Array


@dataclass(frozen=True)
class Tensor:
    """`Tensor[(16, 2048), "f32"]` annotates an array of exactly that shape and dtype."""

    shape: Shape
    dtype: DType

    def __class_getitem__(cls, key: Any) -> "Tensor":
        if not isinstance(key, tuple) or len(key) != 2 or not isinstance(key[0], tuple | list):
            raise BadTypeError(
                "tf.Tensor takes a shape and a dtype", 'Write tf.Tensor[(16, 2048), "f32"].'
            )
        return cls(tuple(map(operator.index, key[0])), dtypes.parse(key[1]))

    def __call__(self) -> None:
        """Lets `typing` accept an instance where it expects a type."""


def annotations_of(function: Callable[..., Any]) -> dict[str, Any]:
    function, found = inspect.unwrap(function), {}
    for name, annotation in getattr(function, "__annotations__", {}).items():
        with suppress(
            NameError, SyntaxError, AttributeError, TypeError
        ):  # other people's annotations
            if isinstance(annotation, str):
                annotation = eval(annotation, function.__globals__)
        if any(isinstance(part, Tensor) for part in (annotation, *get_args(annotation))):
            found[name] = annotation
    return found


def check(what: str, value: Any, annotation: Any) -> None:
    if get_origin(annotation) is tuple and isinstance(value, tuple):
        for position, (item, part) in enumerate(zip(value, get_args(annotation), strict=False)):
            check(f"item {position} of {what}", item, part)
    if not isinstance(annotation, Tensor):
        return
    if type(value) is not Array:
        raise BadTypeError(f"{what} must be an array, not {value.__class__.__name__}")
    if value.dtype != annotation.dtype:
        raise BadTypeError(
            f"{what} has dtype {value.dtype}, but is annotated with {annotation.dtype}"
        )
    if value.shape != annotation.shape:
        raise BadValueError(
            f"{what} has shape {value.shape}, but is annotated with {annotation.shape}"
        )

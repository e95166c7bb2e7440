"""Python values as the JSON that the rules see, and back. Nothing is rounded or dropped."""

import copy
import dataclasses
import inspect
import json
import math
from collections.abc import Callable, Collection
from datetime import date, time
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID, uuid4

UNSTORED = "$unstored"


def encode(value: Any) -> Any:
    """Raises `TypeError` or `ValueError` for what JSON cannot say exactly."""
    if isinstance(value, Enum):
        return encode(value.value)
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} is no number")
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, (list, tuple)):
        return [encode(item) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, Decimal) and value.is_finite() and Decimal(repr(float(value))) == value:
        return int(value) if value == int(value) else float(value)
    if isinstance(value, (PurePath, UUID)):
        return str(value)
    if isinstance(value, (date, time)):
        return value.isoformat()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {
            field.name: encode(getattr(value, field.name)) for field in dataclasses.fields(value)
        }
    if hasattr(type(value), "model_fields"):
        return {name: encode(item) for name, item in value}
    raise TypeError(f"a {type(value).__name__} cannot be written exactly as JSON")


def revive(original: Any, checked: Any) -> Any:
    """The checked value, in the type of the original. A container is never the caller's own, and
    no constructor or validator runs, since it could change what was checked."""
    if isinstance(original, dict) and isinstance(checked, dict):
        revived = copy.copy(original)
        revived.clear()
        for key, item in checked.items():
            revived[key] = revive(original.get(key), item)
        return revived
    if isinstance(original, (list, tuple)) and isinstance(checked, list):
        like = [*original, *list(original[-1:] or [None]) * (len(checked) - len(original))]
        items = [revive(*pair) for pair in zip(like, checked, strict=False)]
        return getattr(original, "_make", tuple)(items) if isinstance(original, tuple) else items
    if dataclasses.is_dataclass(original) and not isinstance(original, type):
        own = copy.copy(original)
        for name in (field.name for field in dataclasses.fields(original)):
            object.__setattr__(own, name, revive(getattr(original, name), checked[name]))
        return own
    if hasattr(type(original), "model_fields"):
        model = copy.copy(original)
        for name, item in original:
            holder = vars(model) if name in vars(model) else model.model_extra
            holder[name] = revive(item, checked[name])
        return model
    if isinstance(original, (Enum, Decimal, PurePath, UUID, date, time)) and checked is not None:
        if checked == encode(original):
            return original
        make: Any = getattr(original, "fromisoformat", type(original))
        return make(str(checked) if isinstance(original, Decimal) else checked)
    return checked


def storable(result: Any) -> Any:
    """A result as it can be replayed, or a mark that it cannot."""
    try:
        is_plain = json.loads(text := json.dumps(result, allow_nan=False)) == result
        if is_plain and len(text) < 60 << 20:
            return result
    except (TypeError, ValueError, RecursionError):
        pass
    # The guard on loops compares results, so those that differ must still do so.
    try:
        return {UNSTORED: hash(json.dumps(encode(result)))}
    except (TypeError, ValueError, RecursionError):
        return {UNSTORED: str(uuid4())}


class Signature:
    """Turns a function's arguments into named ones, and back."""

    def __init__(self, function: Callable[..., Any], omit: Collection[str]) -> None:
        self._signature = inspect.signature(function)
        names = list(self._signature.parameters)
        if unknown := set(omit) - set(names):
            raise TypeError(f"`omit` names {sorted(unknown)}, which the function does not take")
        self._omit = {*omit, *({"self", "cls"} & set(names[:1]))}
        kinds = {own.kind: name for name, own in self._signature.parameters.items()}
        self._extra = kinds.get(inspect.Parameter.VAR_KEYWORD)

    def split(self, args: Any, kwargs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """What the rules see, and what is omitted."""
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        named = dict(bound.arguments)
        omitted = {name: named.pop(name) for name in self._omit}
        extra = named.pop(self._extra, {}) if self._extra else {}
        return dict(**named, **extra), omitted

    def join(self, named: dict[str, Any], omitted: dict[str, Any]) -> inspect.BoundArguments:
        parameters = self._signature.parameters.keys() - {self._extra} - self._omit
        own = {name: value for name, value in named.items() if name in parameters}
        extra = {name: value for name, value in named.items() if name not in parameters}
        if extra and not self._extra:
            raise TypeError(f"the function takes no {sorted(extra)}")
        arguments = {**({self._extra: extra} if self._extra else {}), **own, **omitted}
        bound = inspect.BoundArguments(self._signature, arguments)
        bound.apply_defaults()
        return bound

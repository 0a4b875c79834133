"""The values that a swept setting can take, with the distributions of Weights & Biases sweep files.

Each is a quantile function: it turns a `draw` between 0 and 1 into a value. Searches then work on draws alone.
"""

import bisect
import dataclasses
import functools
import itertools
import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from jaxpg.errors import JaxpgError
from jaxpg.sweeps.document import Entry, Section, at, plain

MOST_RUNS = 10_000_000


@dataclasses.dataclass(frozen=True)
class Parameter:
    values: Sequence[Any] | None
    """What a grid takes. None if there is no end to them."""
    place: str = ""
    quantile: Callable[[float], Any] | None = None
    """None for a plain list of values."""
    weights: Sequence[float] | None = None
    check: Callable[[Any], Any] = lambda value: value
    """Applied to each value that the quantile function gives."""

    @functools.cached_property
    def varies(self) -> bool:
        return self.quantile(_inside(0)) != self.quantile(_inside(1)) if self.quantile else len(self.values or ()) > 1

    @functools.cached_property
    def edges(self) -> list[float]:
        """The draws at which a plain list passes from one value to the next, from 0 to 1."""
        weights = self.weights or [1] * len(self.values or ())
        sums = list(itertools.accumulate(weights, initial=0))
        return [total / sums[-1] for total in sums]

    def index(self, draw: float) -> int:
        return bisect.bisect_right(self.edges, _inside(draw)) - 1

    def at(self, draw: float) -> Any:
        if not self.quantile:
            return (self.values or ())[self.index(draw)]
        with at(self.place):
            return self.check(self.quantile(_inside(draw)))


def _inside(draw: float) -> float:
    return min(max(draw, 1e-12), 1 - 1e-12)


def stepped(start: float, stop: float, step: float) -> Sequence[Any]:
    """Like `range`, for decimals too, and with no rounding error."""
    first, last, stride = (Decimal(str(x)) for x in (start, stop, step))
    length = math.ceil((last - first) / stride) if step else 0
    if not 0 < length <= MOST_RUNS:
        raise JaxpgError(f"A range must have 1 to {MOST_RUNS:,} values; {start} to {stop} by {step} has {length:,}.")
    if isinstance(start, int) and isinstance(step, int):
        return range(start, start + length * step, step)
    return _Decimals(first, stride, length)


@dataclasses.dataclass(frozen=True)
class _Decimals(Sequence[float]):
    """Not listed until it is used, so that a job which is too large is refused at once."""

    first: Decimal
    stride: Decimal
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        return float(self.first + range(self.length)[index] * self.stride)


def _between(draw: float, low: float, high: float) -> float:
    return low + draw * (high - low)


def _geometric(draw: float, low: float, high: float) -> float:
    return math.exp(_between(draw, math.log(low), math.log(high)))


def _normal(draw: float, mu: float, sigma: float) -> float:
    return statistics.NormalDist(mu, sigma).inv_cdf(draw)


def _beta(draw: float, a: float, b: float) -> float:
    from scipy.special import betaincinv

    return float(betaincinv(a, b, draw))


def _short(value: float, digits: int = 6) -> float:
    """Few enough digits to type, and to be the same on every machine."""
    return float(f"{value:.{digits}g}")


_Arguments = Mapping[str, tuple[float | None, Mapping[str, float]]]
"""The default and the bounds of each."""
_RANGE: _Arguments = dict.fromkeys(("min", "max"), (None, {"above": -math.inf}))
_WHOLE: _Arguments = dict.fromkeys(("min", "max"), (None, {"above": -1e18, "below": 1e18}))
_POSITIVE: _Arguments = dict.fromkeys(("min", "max"), (None, {"above": 0}))
_BELOW_ONE: _Arguments = dict.fromkeys(("min", "max"), (None, {"below": 1}))
_EXPONENTS: _Arguments = dict.fromkeys(("min", "max"), (None, {"at_least": -88, "at_most": 88}))
_NORMAL: _Arguments = {"mu": (0, {"above": -math.inf}), "sigma": (1, {"above": 0})}
_CONTINUOUS: dict[str, tuple[_Arguments, Callable[..., float]]] = {
    "uniform": (_RANGE, _between),
    "log_uniform": (_EXPONENTS, lambda *args: math.exp(_between(*args))),
    "log_uniform_values": (_POSITIVE, _geometric),
    "inv_log_uniform": (_EXPONENTS, lambda *args: math.exp(-_between(*args))),
    "inv_log_uniform_values": (_POSITIVE, _geometric),  # the reciprocal of a log-uniform variable is one too
    "one_minus_log_uniform_values": (_BELOW_ONE, lambda draw, low, high: 1 - _geometric(draw, 1 - low, 1 - high)),
    "normal": (_NORMAL, _normal),
    "log_normal": (_NORMAL, lambda *args: math.exp(min(_normal(*args), 700))),
    "beta": (dict.fromkeys("ab", (1, {"above": 0})), _beta),
}
_QUANTISED = ("q_uniform", "q_log_uniform", "q_log_uniform_values", "q_normal", "q_log_normal", "q_beta")
_DISTRIBUTIONS = ("constant", "categorical", "categorical_w_probabilities", "int_uniform", *_CONTINUOUS, *_QUANTISED)
_KEYS = ("distribution", "value", "values", "probabilities", "min", "max", "mu", "sigma", "q", "a", "b")


def parameter(entry: Entry) -> Parameter:
    """What one key under `parameters` describes."""
    section = entry.value
    if not isinstance(section, Section):
        if isinstance(section, list | tuple | range):
            with at(entry.place):
                raise JaxpgError(f"{entry.key} is ambiguous. Write {{values: [...]}} to sweep, or {{value: [...]}}.")
        return Parameter([section], entry.place)
    section.allow(f"key of {entry.key}:", _KEYS)
    kind = section.read("distribution", str, choices=_DISTRIBUTIONS) or _inferred(entry)
    if kind == "constant":
        _expect(entry, kind, ["value"], [])
        return Parameter([plain(section["value"].value)], entry.place)
    if kind.startswith("categorical"):
        return _categorical(entry)
    if kind == "int_uniform":
        low, high = _arguments(entry, kind, _WHOLE, int)
        size = high - low + 1
        return Parameter(range(low, high + 1), entry.place, lambda draw: low + math.floor(draw * size))
    arguments, quantile = _CONTINUOUS[kind.removeprefix("q_")]
    if kind not in _QUANTISED:
        numbers = _arguments(entry, kind, arguments, float)
        return Parameter(None, entry.place, lambda draw: _short(quantile(draw, *numbers)))
    *numbers, q = _arguments(entry, kind, {**arguments, "q": (1, {"above": 0})}, float)
    listed = kind == "q_uniform" and 0 < (numbers[1] - numbers[0]) / q <= 100_000
    values = stepped(numbers[0], numbers[1], q) if listed else None
    return Parameter(values, entry.place, lambda draw: _short(round(quantile(draw, *numbers) / q) * q, 12))


def _inferred(entry: Entry) -> str:
    section = entry.value
    if "value" in section or "values" in section:
        return "constant" if "value" in section else "categorical"
    if "min" not in section or "max" not in section:
        with at(entry.place):
            raise JaxpgError(f"{entry.key} needs `value`, `values`, both `min` and `max`, or a `distribution`.")
    whole = all(str(section[end].value).strip().lstrip("+-").isdigit() for end in ("min", "max"))
    return "int_uniform" if whole else "uniform"


def _expect(entry: Entry, kind: str, required: Sequence[str], optional: Sequence[str]) -> None:
    for name, inner in entry.value.items():
        if name not in ("distribution", *required, *optional):
            with at(inner.place):
                takes = ", ".join([*required, *optional])
                raise JaxpgError(f"{entry.key} is {kind}, which takes {takes} but not {inner.key}.")
    for name in required:
        if name not in entry.value or (entry.value[name].value is None and name != "value"):
            with at(entry.place):
                raise JaxpgError(f"{entry.key} is {kind}, which needs {name}.")


def _arguments(entry: Entry, kind: str, arguments: _Arguments, number: type) -> list[Any]:
    required = [name for name, (default, _) in arguments.items() if default is None]
    _expect(entry, kind, required, [name for name in arguments if name not in required])
    numbers = [entry.value.read(name, number, default, **bounds) for name, (default, bounds) in arguments.items()]
    if required and numbers[0] > numbers[1]:
        with at(entry.place):
            raise JaxpgError(f"{entry.key} has its min, {numbers[0]}, above its max, {numbers[1]}.")
    return numbers


def _categorical(entry: Entry) -> Parameter:
    _expect(entry, "categorical", ["values"], ["probabilities"])
    values = listed(entry.value["values"])
    if "probabilities" not in entry.value:
        return Parameter(values, entry.place)
    given = entry.value["probabilities"]
    weights = [Section(p=given._replace(value=x)).read("p", float, 0, at_least=0) for x in listed(given)]
    if len(weights) != len(values) or not math.isclose(sum(weights), 1, abs_tol=0.011):
        with at(given.place):
            raise JaxpgError(f"{entry.key} needs one probability for each value, and they must add up to 1.")
    return Parameter(values, entry.place, weights=weights)


def listed(entry: Entry) -> Sequence[Any]:
    """The entry's value, which must be a list of at least one."""
    with at(entry.place):
        if isinstance(entry.value, str | Mapping) or not isinstance(entry.value, Iterable):
            raise JaxpgError(f"{entry.key} must be a list of values; got {plain(entry.value)!r}.")
        values = entry.value if isinstance(entry.value, range | _Decimals) else plain(list(entry.value))
        if not values:
            raise JaxpgError(f"{entry.key} has no values.")
    return values

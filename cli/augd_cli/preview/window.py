"""Chooses the values that are drawn as black and as white.

The original and its draws share one window, so that a change of brightness is seen. Draws whose values are on another
scale get that window carried through their intensity steps, so that the same tissue has the same grey.
"""

from dataclasses import dataclass

import numpy as np

from augd.io._formats.stored import Array

from .choices import WindowChoice
from .subject import Subject
from .views import View, number

Ends = tuple[float, float]

_PERCENTILES = (0.5, 99.5)
_CT_PERCENTILES = (2, 95)  # of the tissue. Wider ones would spend most greys on bone.
_CT_TISSUE = -250  # Hounsfield units
_NOISE_WIDTH = 8  # A window narrower than this many deviations of the noise shows only noise, which spans 5.2.
_FEWEST_BRIGHT = 8  # Fewer are taken for hot pixels.
_OTHER_SCALE = 4  # times as wide or as narrow
_CHANNEL_NAMES = {1: [""], 2: ["green ", "magenta "], 3: ["red ", "green ", "blue "]}


@dataclass
class Windows:
    of_views: list[Array]  # each is (C, 2)
    lines: list[str]


def choose(subject: Subject, views: list[View], choice: WindowChoice | None) -> Windows:
    # The middle of a large file may be nothing like the rest of it.
    values = np.hstack([view.before for view in (views if subject.is_large else views[:1])])
    if choice is None and subject.is_colour and values.dtype == np.uint8:
        chosen = [((0.0, 255.0), "the full range")]
    else:
        groups = [values] if subject.is_colour else values
        chosen = [_ends(group[np.isfinite(group)].astype(np.float64), choice) for group in groups]
    first = np.broadcast_to([ends for ends, _ in chosen], (len(values), 2))
    how = "; ".join(dict.fromkeys(how for _, how in chosen))
    lines = [f"Window: {_in_words(first)} ({how})"]
    apart = [view for view in views[1:] if view.is_rescaled or _is_another_scale(first, _carried(first, [view]))]
    second = _carried(first, apart) if apart else first
    if apart:
        which = "the draws" if len(apart) == len(views) - 1 else ", ".join(view.title for view in apart)
        lines.append(f"Window of {which}, on their new scale: {_in_words(second)}")
    return Windows([second if any(view is each for each in apart) else first for view in views], lines)


def _in_words(window: Array) -> str:
    ranges = [f"{number(low)} to {number(high)}" for low, high in window]
    if len(set(ranges)) == 1:
        return ranges[0]
    return ", ".join(name + each for name, each in zip(_CHANNEL_NAMES[len(window)], ranges))


def _ends(values: Array, choice: WindowChoice | None) -> tuple[Ends, str]:
    if choice is not None and not choice.are_percentiles:
        return (choice.low, choice.high), "from --window"
    if not values.size:
        return (0, 1), "no value is finite"
    if choice is not None:
        return _percentiles(values, (choice.low, choice.high)), f"percentiles {choice.low:g} to {choice.high:g}"
    if is_ct(values):
        return _percentiles(values[values > _CT_TISSUE], _CT_PERCENTILES), "percentiles 2 to 95 of a CT's tissue"
    # The least value is often padding or a masked background, and may be nearly all of the image.
    least = float(values.min())
    rest = values[values > least]
    if not rest.size:
        return (least, least + max(abs(least), 1)), "all values are the same"
    low, high = np.percentile(rest, _PERCENTILES).tolist()
    how = "percentiles 0.5 to 99.5"
    if rest.size < (1 - _PERCENTILES[0] / 100) * values.size:
        how += f" of the values above {number(least)}"
        low = least if least >= 0 or low == high else low
    noise = float(np.median(np.abs(np.diff(rest)))) / 0.954 if rest.size > 1 else 0
    bright = rest[rest > high + (high - low) / 2]
    if high - low <= _NOISE_WIDTH * noise and bright.size >= _FEWEST_BRIGHT:
        return (low, float(np.percentile(bright, 75))), "from the background up to the few bright spots"
    return ((low, high) if low < high else (least, float(rest.max()))), how


def _percentiles(values: Array, percentiles: Ends) -> Ends:
    low, high = np.percentile(values, percentiles).tolist()
    if low == high:
        low, high = float(values.min()), float(values.max())
    return (low, high) if low < high else (low - max(abs(low), 1), low + max(abs(low), 1))


def is_ct(values: Array) -> bool:
    """Hounsfield units have a peak of air or lung, a peak of soft tissue, and little between them."""
    air, between, tissue = np.histogram(values.astype(np.float64), [-1100, -675, _CT_TISSUE, 175])[0]
    return bool(min(air, tissue) > max(1.5 * between, values.size / 100))


def _carried(window: Array, views: list[View]) -> Array:
    before, after = np.hstack([view.before for view in views]), np.hstack([view.after for view in views])
    if any(step.startswith("Synthesize(") for view in views for step in view.steps):  # which ignores the image
        return np.array([_ends(each[np.isfinite(each)].astype(np.float64), None)[0] for each in after])
    return np.array([_carried_ends(*each) for each in zip(window, before, after)])


def _carried_ends(ends: Array, before: Array, after: Array) -> Ends:
    """Matches ranks, which no rising curve changes, and extends the line beyond the values that the patches hold."""
    finite = np.isfinite(before) & np.isfinite(after)
    before, after = before[finite].astype(np.float64), after[finite].astype(np.float64)
    if not before.size:
        return float(ends[0]), float(ends[1])
    low, high = np.clip(ends, before.min(), before.max())
    ranks = np.array([np.mean(before < low), np.mean(before <= high)])
    is_falling = np.mean((before - before.mean()) * (after - after.mean())) < 0
    new_low, new_high = np.quantile(after, 1 - ranks[::-1] if is_falling else ranks)
    if low == high or new_low == new_high:
        is_unchanged = ends[0] <= after.min() <= after.max() <= ends[1] or np.allclose(before, after, atol=0)
        return (float(ends[0]), float(ends[1])) if is_unchanged else _percentiles(after, _PERCENTILES)
    below, above = np.abs(ends - (low, high))[:: -1 if is_falling else 1] * (new_high - new_low) / (high - low)
    return float(new_low - below), float(new_high + above)


def _is_another_scale(window: Array, carried: Array) -> bool:
    widths = np.diff(carried) / np.diff(window)
    are_apart = (carried[:, 0] > window[:, 1]) | (carried[:, 1] < window[:, 0])
    return bool((widths > _OTHER_SCALE).all() or (widths < 1 / _OTHER_SCALE).all() or are_apart.all())

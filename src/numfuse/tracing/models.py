"""Some of Python's own functions, written in Python. A trace runs them as it does the user's code.

So their loops are rolled, and their branches may depend on the data. A `feed` gives items to a function, one
by one, until that returns true.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

Feed = Callable[[Callable[[Any], Any]], None]
_COMPENSATES, _COMPENSATES_INTS = sys.version_info >= (3, 12), sys.version_info >= (3, 14)


def each(items: Any, take: Callable[[Any], Any]) -> None:
    for item in items:
        if take(item):
            break


def produce(generator: Any, args: Any, kwargs: Any, take: Callable[[Any], Any]) -> None:
    generator(take, *args, **kwargs)


def total(feed: Feed, start: Any) -> Any:
    """From Python 3.12 on, `sum` keeps what is lost in adding its own floats, until another type comes."""
    lost, is_exact, is_float = (
        0.0,
        _COMPENSATES and type(start) in (int, float),
        _COMPENSATES and type(start) is float,
    )

    def add(item: Any) -> None:
        nonlocal start, lost, is_exact, is_float
        is_exact = type(item) in (int, bool, float) and is_exact  # in this order, so that it may be constant
        if is_exact and is_float and (type(item) is float or _COMPENSATES_INTS):
            old, new = float(start), float(item)
            start = old + new
            lost += old - start + new if abs(old) >= abs(new) else new - start + old
        elif is_exact or not is_float:
            start, is_float = start + item, is_float or (is_exact and type(item) is float)
        else:
            start, lost, is_float = _settled(start, lost) + item, 0.0, False

    feed(add)
    return _settled(start, lost) if _COMPENSATES else start


def _settled(start: Any, lost: float) -> Any:
    return start + lost if lost and math.isfinite(lost) else start


def finds(feed: Feed, truth: bool) -> bool:
    """Whether an item has that truth."""
    found = False

    def look(item: Any) -> bool:
        nonlocal found
        found = bool(item) == truth
        return found

    feed(look)
    return found


def extreme(
    feed: Feed, beats: Callable[[Any, Any], Any], key: Any, default: tuple[Any, ...], message: str
) -> Any:
    best: Any = None

    def compare(item: Any) -> None:
        nonlocal best
        old, new = best, item if key is None else key(item)
        best = (new, item) if old is None or beats(new, old[0]) else old

    feed(compare)
    result = best
    if result is None and not default:
        raise ValueError(message)
    return default[0] if result is None else result[1]


def first(feed: Feed, default: tuple[Any, ...]) -> Any:
    found: Any = None

    def keep(item: Any) -> bool:
        nonlocal found
        found = (item,)
        return True

    feed(keep)
    result = found
    if result is None and not default:
        raise StopIteration
    return default[0] if result is None else result[0]


def listed(feed: Feed) -> list[Any]:
    items: list[Any] = []
    feed(lambda item: items.append(item))
    return items


def switch(key: Any, keys: tuple[int, ...], action: Callable[[int], Any]) -> Any:
    """`action(key)`, where that has become a constant. It is one of the sorted `keys`."""
    half = len(keys) // 2
    if not half:
        return action(keys[0])
    return switch(key, keys[:half], action) if key < keys[half] else switch(key, keys[half:], action)


def tolist(array: Any) -> list[Any]:
    return [tolist(row) for row in array] if array.ndim > 1 else [each.item() for each in array]


def fill_by_calls(out: Any, function: Any, sources: tuple[tuple[Any, Any], ...]) -> None:
    """For `np.vectorize`. Each argument is a column, whose items become Python's numbers, or one number."""
    for k in range(len(out)):
        out[k] = function(*[number if column is None else column[k].item() for column, number in sources])


def for_each_row(rows: Any, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For `np.apply_along_axis`. The first result gives the shape and the dtype."""
    first = np.asarray(function(rows[0], *args, **kwargs))
    results = np.zeros((len(rows), *first.shape), first.dtype)
    results[0] = first
    for k in range(1, len(rows)):
        results[k] = np.asarray(function(rows[k], *args, **kwargs))
    return results


def by_cases(x: Any, masks: list[Any], cases: list[tuple[Any, bool]], args: Any, kwargs: Any) -> Any:
    """For `np.piecewise`. Each case is a function or a number, and one more than the masks is the default."""
    result = np.zeros_like(x)
    if len(cases) > len(masks):
        masks.append(~np.any(masks, axis=0))
    for mask, (case, is_number) in zip(masks, cases):
        if is_number:
            result[mask] = case
        elif mask.any():
            result[mask] = case(x[mask], *args, **kwargs)
    return result


def in_order(items: list[Any]) -> list[Any]:
    """`sorted`, for a few numbers that are not NaN."""
    for end in range(1, len(items)):
        for k in range(end, 0, -1):
            first, second = items[k - 1], items[k]
            items[k - 1], items[k] = (second, first) if second < first else (first, second)
    return items


def dist(p: Any, q: Any) -> float:
    if len(p) != len(q):
        raise ValueError("both points must have the same number of dimensions")
    return math.hypot(*[float(p[k]) - float(q[k]) for k in range(len(p))])


# The methods of a list


def __contains__(items: Any, value: Any) -> bool:
    return _find(items, value) >= 0


def _find(items: Any, value: Any) -> Any:
    for position, item in enumerate(items):
        if item == value:
            return position
    return -1


def index(items: Any, value: Any) -> Any:
    if (position := _find(items, value)) < 0:
        raise ValueError(
            f"{value!r} is not in list" if sys.version_info < (3, 14) else "list.index(x): x not in list"
        )
    return position


def count(items: Any, value: Any) -> int:
    found = 0
    for item in items:
        found += bool(item == value)
    return found


def pop(items: Any, position: Any) -> Any:
    if not -len(items) <= position < len(items):
        raise IndexError("pop index out of range" if items else "pop from empty list")
    item = items[position]
    for k in range(position + len(items) if position < 0 else position, len(items) - 1):
        items[k] = items[k + 1]
    items.pop()
    return item


def __delitem__(items: Any, position: Any) -> None:
    items[position] = items[position]  # which raises if there is none
    pop(items, position)


def remove(items: Any, value: Any) -> None:
    if (position := _find(items, value)) < 0:
        raise ValueError("list.remove(x): x not in list")
    pop(items, position)


def insert(items: Any, position: Any, item: Any) -> None:
    position = min(max(int(position) + (len(items) if position < 0 else 0), 0), len(items))
    items.append(item)
    for k in range(len(items) - 1, position, -1):
        items[k] = items[k - 1]
    items[position] = item


def reverse(items: Any) -> None:
    for k in range(len(items) // 2):
        items[k], items[-1 - k] = items[-1 - k], items[k]


def extend(items: Any, others: Any) -> None:
    for item in others.copy() if others is items else others:
        items.append(item)


def __iadd__(items: Any, others: Any) -> Any:
    extend(items, others)
    return items


def __add__(items: Any, others: Any) -> Any:
    return __iadd__(items.copy(), others) if type(others) is list else NotImplemented


def __radd__(items: Any, others: Any) -> Any:
    made = items.copy()
    made.clear()
    return __iadd__(__iadd__(made, others), items) if type(others) is list else NotImplemented


def __getitem__(items: Any, part: slice) -> Any:
    length, step, made = len(items), 1 if part.step is None else part.step, items.copy()
    low, high = (0, length) if step > 0 else (-1, length - 1)
    start = (low if step > 0 else high) if part.start is None else _clipped(part.start, length, low, high)
    stop = (high if step > 0 else low) if part.stop is None else _clipped(part.stop, length, low, high)
    made.clear()
    for k in range(start, stop, step):
        made.append(items[k])
    return made


def _clipped(bound: Any, length: int, low: int, high: int) -> int:
    return min(max(int(bound) + (length if bound < 0 else 0), low), high)


def __eq__(items: Any, others: Any) -> Any:
    if type(others) is not list:
        return NotImplemented
    if len(items) != len(others):
        return False
    for k in range(len(items)):  # noqa: SIM110
        if items[k] != others[k]:
            return False
    return True


def __ne__(items: Any, others: Any) -> Any:
    return not __eq__(items, others) if type(others) is list else NotImplemented


# `heapq`. Which of two equal items comes out first depends on these very steps.


def heapify(heap: Any) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _sink(heap, top, heap[top])


def heappush(heap: Any, item: Any) -> None:
    heap.append(item)
    _rise(heap, 0, len(heap) - 1, item)


def heappop(heap: Any) -> Any:
    if not heap:
        raise IndexError("index out of range")
    least, last = heap[0], heap.pop()
    if heap:
        _sink(heap, 0, last)
    return least


def heapreplace(heap: Any, item: Any) -> Any:
    if not heap:
        raise IndexError("index out of range")
    least = heap[0]
    _sink(heap, 0, item)
    return least


def _rise(heap: Any, top: int, place: Any, item: Any) -> None:
    while place > top and item < heap[(place - 1) >> 1]:
        heap[place] = heap[(place - 1) >> 1]
        place = (place - 1) >> 1
    heap[place] = item


def _sink(heap: Any, top: int, item: Any) -> None:
    place, end = top, len(heap)
    while (child := 2 * place + 1) < end:
        if child + 1 < end and not heap[child] < heap[child + 1]:
            child += 1
        heap[place], place = heap[child], child
    _rise(heap, top, place, item)


def bisect_left(items: Any, value: Any) -> int:
    return _bisect(len(items), lambda k: items[k] < value)


def bisect_right(items: Any, value: Any) -> int:
    return _bisect(len(items), lambda k: not value < items[k])


def _bisect(high: int, is_before: Callable[[int], Any]) -> int:
    low = 0
    while low < high:
        if is_before(middle := (low + high) >> 1):
            low = middle + 1
        else:
            high = middle
    return low


# Random draws from sequences. The stream depends on these very steps. `below(n)` draws from `range(n)`.


def shuffle(items: Any, below: Callable[[Any], int]) -> None:
    for last in range(len(items) - 1, 0, -1):
        other = below(last + 1)
        items[last], items[other] = items[other], items[last]


def few_of(count: Any, size: int, below: Callable[[Any], int]) -> list[int]:
    """`RandomState.choice`, without replacement."""
    if not 0 < size <= count:
        raise ValueError(f"Cannot take {size} of a population of {count}")
    positions = [k for k in range(count)]  # noqa: C416
    shuffle(positions, below)
    return [positions[k] for k in range(size)]


def sample(population: Any, size: int, below: Callable[[Any], int]) -> list[Any]:
    count, taken = len(population), []
    if not 0 <= size <= count:
        raise ValueError("Sample larger than population or is negative")
    if count <= (few := 21 + (4 ** math.ceil(math.log(size * 3, 4)) if size > 5 else 0)):
        left = np.arange(few)
        for done in range(size):
            place = below(count - done)
            taken.append(int(left[place]))
            left[place] = left[count - done - 1]
    else:
        for _ in range(size):
            place = below(count)
            while place in taken:
                place = below(count)
            taken.append(place)
    return [population[place] for place in taken]


def choices(population: Any, weights: Any, size: int, uniform: Callable[[], float]) -> list[Any]:
    count = len(population)
    if weights is None:
        return [population[math.floor(uniform() * count)] for _ in range(size)]
    sums = [weights[0]]
    for k in range(1, len(weights)):
        sums.append(sums[-1] + weights[k])
    total = sums[-1] + 0.0
    if len(sums) != count or not 0 < total < math.inf:
        raise ValueError(f"The weights, whose total is {total}, do not suit the population")
    return [population[_first_above(sums, uniform() * total)] for _ in range(size)]


def _first_above(sums: Any, value: Any) -> int:
    return _bisect(len(sums) - 1, lambda k: not value < sums[k])

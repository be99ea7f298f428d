"""Small loop programs as numba's users write them. Each has a function that makes its arguments."""

import cmath
import heapq
import itertools
import math

import numpy as np

IDIOMS = {}
N = 200


def idiom(*makers):
    def register(function):
        IDIOMS[function.__name__] = function, lambda: [x() if callable(x) else x for x in makers]
        return function

    return register


def reals(*shape, seed=0):
    """Multiples of 1/8, whose sums are exact in any order."""
    return lambda: np.random.default_rng(seed).integers(-400, 400, shape or N) / 8


def ints(high, *shape, seed=1, dtype=np.int64):
    return lambda: np.random.default_rng(seed).integers(0, high, shape or N).astype(dtype)


def offsets(rows=N, most=9):
    return lambda: np.concatenate([[0], np.cumsum(np.random.default_rng(2).integers(1, most, rows))])


# Control flow


@idiom(reals(20, 20), 49.0)
def first_above(grid, limit):
    for i in range(grid.shape[0]):
        for j in range(grid.shape[1]):
            if grid[i, j] > limit:
                return i, j
    return -1, -1


@idiom(reals(20, 20), 49.0)
def position_or_none(grid, limit):
    for i in range(grid.shape[0]):
        for j in range(grid.shape[1]):
            if grid[i, j] > limit:
                return i, j
    return None


@idiom(reals())
def best_starts_as_none(x):
    best = None
    for value in x:
        if value > 0 and (best is None or value < best):
            best = value
    return best


@idiom(reals())
def previous_starts_as_none(x):
    previous, rises = None, 0
    for value in x:
        if previous is not None and value > previous:
            rises += 1
        previous = value
    return rises


@idiom(reals())
def bound_in_some_rounds(x):
    for i in range(len(x)):
        if x[i] > 45:
            found = i
    return found


@idiom(ints(3), reals())
def chain_without_else(kinds, x):
    total = 0.0
    for i in range(len(x)):
        if kinds[i] == 0:
            weight = 1.0
        elif kinds[i] == 1:
            weight = 0.5
        elif kinds[i] == 2:
            weight = 0.25
        total += weight * x[i]
    return total


@idiom(ints(18))
def long_chain(codes):
    a, b = 1, 2
    for op in codes:
        if op == 0:
            a += 1
        elif op == 1:
            a -= 1
        elif op == 2:
            b += 1
        elif op == 3:
            b -= 1
        elif op == 4:
            a, b = b, a
        elif op == 5:
            a = (a + b) % 1000
        elif op == 6:
            a = (a * b) % 1000
        elif op == 7:
            b = -b
        elif op == 8:
            a = abs(a)
        elif op == 9:
            a //= 2
        elif op == 10:
            b = b % 7
        elif op == 11:
            a ^= b
        elif op == 12:
            a |= 3
        elif op == 13:
            b &= 15
        elif op == 14:
            a = min(a, b)
        elif op == 15:
            b = max(a, b)
        else:
            continue
    return a, b


@idiom(ints(4))
def match_statement(codes):
    x = y = 0
    for code in codes:
        match code:
            case 0:
                x += 1
            case 1 | 2:
                y += 1
            case _:
                x -= y
    return x, y


@idiom(ints(4))
def state_is_a_string(codes):
    state, count = "idle", 0
    for code in codes:
        if state == "idle" and code == 1:
            state = "busy"
        elif state == "busy" and code == 0:
            state = "idle"
            count += 1
    return state, count


@idiom(N)
def for_else(n):
    count = 0
    for candidate in range(2, n):
        for divisor in range(2, int(math.sqrt(candidate)) + 1):
            if candidate % divisor == 0:
                break
        else:
            count += 1
    return count


@idiom(reals(), lambda: np.zeros(N))
def catches_division(x, out):
    for i in range(len(x)):
        try:
            out[i] = 1.0 / (i % 7)
        except ZeroDivisionError:
            out[i] = -x[i]


@idiom(reals())
def catches_domain_error(x):
    total, bad = 0.0, 0
    for value in x:
        try:
            total += math.floor(math.sqrt(value))
        except ValueError:
            bad += 1
            continue
    return total, bad


@idiom(reals(), ints(N + 20))
def catches_index_error(x, where):
    total = 0.0
    for k in where:
        try:
            total += x[k]
        except IndexError:
            total -= 1.0
    return total


def checked_root(value):
    if value < 0:
        raise ValueError("negative")
    return math.floor(value**0.5)


@idiom(reals())
def catches_from_a_helper(x):
    total = 0
    for value in x:
        try:
            total += checked_root(float(value))
        except ValueError:
            total -= 1
    return total


@idiom(reals(), lambda: np.zeros(N))
def formatted_message(x, out):
    for i in range(len(x)):
        if x[i] > 49:
            raise ValueError(f"x[{i}] is {x[i]:.2f}, above the limit")
        out[i] = x[i]


@idiom(reals())
def percent_message(x):
    for i, value in enumerate(x):
        assert value < 49, "bad value %g at %d" % (value, i)  # noqa: UP031
    return x.sum()


@idiom(reals())
def error_with_numbers(x):
    for i, value in enumerate(x):
        if value > 49:
            raise RuntimeError("too large: " + str(i), value)


@idiom(2.0, 3)
def does_not_converge(a, most):
    x = a
    for _ in range(most * 4):
        x = 0.5 * (x - a / x)
        if abs(x * x + a) < 1e-12:
            return x
    raise RuntimeError(f"no root after {most * 4} steps, at {x}")


# Iteration


@idiom(reals(12, 14))
def by_ndindex(a):
    out = np.empty_like(a)
    for i, j in np.ndindex(a.shape):
        out[i, j] = a[i, j] * i - j
    return out


@idiom(reals(5, 6, 7))
def by_whole_index(a):
    total = 0.0
    for index in np.ndindex(*a.shape):
        total += a[index] * index[1]
    return total


@idiom(reals(12, 14))
def by_ndenumerate(a):
    total = 0.0
    for (i, j), value in np.ndenumerate(a):
        total += value * (i - j)
    return total


@idiom(reals(12, 14))
def by_product(a):
    total = 0.0
    for i, j in itertools.product(range(1, a.shape[0]), range(a.shape[1])):
        if a[i, j] > 49.5:
            break
        total += a[i - 1, j]
    return total


@idiom(reals(20))
def by_combinations(x):
    total = 0.0
    for i, j in itertools.combinations(range(len(x)), 2):
        total += abs(x[i] - x[j])
    return total


@idiom(27)
def by_count(n):
    for steps in itertools.count():
        if n == 1:
            return steps
        n = n // 2 if n % 2 == 0 else 3 * n + 1


@idiom(reals())
def by_pairs(x):
    total = 0.0
    for a, b in zip(x, x[::-1], strict=False):
        total += a * b
    return total


@idiom(N)
def step_from_data(n):
    flags = np.ones(n, bool)
    for i in range(2, n):
        if flags[i]:
            for j in range(2 * i, n, i):
                flags[j] = False
    return flags


@idiom(N)
def slice_with_a_step(n):
    flags = np.ones(n, bool)
    for i in range(2, n):
        if flags[i]:
            flags[i * i :: i] = False
    return flags


@idiom(lambda: reals(64)() + 0j)
def butterflies(x):
    n, size = len(x), 2
    while size <= n:
        half = size // 2
        for start in range(0, n, size):
            for k in range(half):
                a, b = x[start + k], x[start + k + half]
                x[start + k], x[start + k + half] = a + b, a - b
        size *= 2
    return x


@idiom(reals(), ints(N, 12, 2))
def step_of_either_sign(x, spans):
    total = 0.0
    for a, b in spans:
        for k in range(a, b, 1 if b > a else -1):
            total += x[k]
    return total


@idiom(reals(14, 14))
def local_maxima(a):
    count = 0
    for i in range(1, a.shape[0] - 1):
        for j in range(1, a.shape[1] - 1):
            is_peak = True
            for di in range(-1, 2):
                for dj in range(-1, 2):
                    if (di or dj) and a[i + di, j + dj] >= a[i, j]:
                        is_peak = False
                        break
                if not is_peak:
                    break
            count += is_peak
    return count


def touches(grid, i, j):
    for di, dj in [(-1, 0), (1, 0), (0, -1), (0, 1), (1, 1), (-1, -1), (1, -1), (-1, 1)]:
        y, x = i + di, j + dj
        if y < 0 or y >= grid.shape[0] or x < 0 or x >= grid.shape[1]:
            continue
        if grid[y, x] > 40:
            return True
    return False


@idiom(reals(14, 14))
def neighbours_with_exits(grid):
    count = 0
    for i in range(14):
        for j in range(14):
            if touches(grid, i, j):
                count += 1
    return count


@idiom(reals())
def over_nonzero(x):
    total = 0.0
    for k in np.nonzero(x > 0)[0]:
        total += x[k - 1]
    return total


@idiom(reals(), ints(20))
def over_argsort(x, weights):
    total, room = 0.0, 300
    for k in np.argsort(x, kind="stable"):
        if weights[k] <= room:
            room -= weights[k]
            total += x[k]
    return total


@idiom(b"the quick brown fox jumps over the lazy dog" * 5)
def over_bytes(data):
    a, b = 1, 0
    for byte in data:
        a = (a + byte) % 65521
        b = (b + a) % 65521
    return b << 16 | a


# Lists

DX, DY = (1, 0, -1, 0), [0, 1, 0, -1]
MOVES = [(1, 0), (0, 1), (-1, 0), (0, -1)]


@idiom(ints(4))
def constant_tables(turns):
    x = y = 0
    for turn in turns:
        dx, dy = MOVES[turn]
        x += DX[turn] + dx
        y += DY[turn] * dy + (2, 3, 5, 7)[turn]
    return x, y


@idiom(ints(3), reals())
def dict_of_constants(kinds, x):
    weights = {0: 1.0, 1: 0.5, 2: 0.25}
    total = 0.0
    for i in range(len(x)):
        total += weights[kinds[i]] * x[i]
    return total


@idiom(ints(10))
def counts_in_a_list(digits):
    counts = [0] * 10
    for digit in digits:
        counts[digit] += 1
    return counts


@idiom(N)
def sieve_in_a_list(n):
    flags = [True] * (n + 1)
    primes = []
    for i in range(2, n + 1):
        if flags[i]:
            primes.append(i)
            for j in range(i * i, n + 1, i):
                flags[j] = False
    return primes


@idiom(reals())
def list_changes_type(x):
    sums = [0.0] * 5
    for i in range(len(x)):
        sums[i % 4] += x[i]
    return sums


@idiom(60)
def reads_its_own_items(n):
    numbers = [0, 1]
    for i in range(2, n):
        numbers.append(numbers[i - 1] + numbers[-2])
    return numbers


@idiom(reals())
def peaks(x):
    found = []
    for i in range(1, len(x) - 1):
        if x[i - 1] < x[i] > x[i + 1]:
            found.append(i)
    return np.array(found)


@idiom(reals())
def mean_of_the_kept(x):
    kept = []
    for value in x:
        if value > 0:
            kept.append(value)
    return sum(kept) / len(kept), max(kept), np.array(kept).sum(), np.mean(kept)


@idiom(reals(30, 2))
def close_pairs(points):
    pairs = []
    for i in range(len(points)):
        for j in range(i):
            distance = abs(points[i, 0] - points[j, 0])
            if distance < 5:
                pairs.append((i, j, distance))
    return pairs


@idiom(ints(3))
def run_lengths(x):
    values, lengths = [x[0]], [1]
    for value in x[1:]:
        if value == values[-1]:
            lengths[-1] += 1
        else:
            values.append(value)
            lengths.append(1)
    return values, lengths


@idiom(reals())
def monotonic_stack(x):
    following = np.full(len(x), -1)
    stack = []
    for i in range(len(x)):
        while stack and x[stack[-1]] < x[i]:
            following[stack.pop()] = i
        stack.append(i)
    return following


@idiom(offsets(), ints(N, 9 * N))
def queue_with_pop(starts, targets):
    depth = np.full(len(starts) - 1, -1)
    depth[0] = 0
    queue = [0]
    while len(queue) > 0:
        node = queue.pop(0)
        for other in targets[starts[node] : starts[node + 1]]:
            if depth[other] == -1:
                depth[other] = depth[node] + 1
                queue.append(other)
    return depth


@idiom(offsets(), ints(N, 9 * N))
def frontiers(starts, targets):
    seen = np.zeros(len(starts) - 1, bool)
    frontier, levels = [0], 0
    while frontier:
        following = []
        for node in frontier:
            for k in range(starts[node], starts[node + 1]):
                if not seen[targets[k]]:
                    seen[targets[k]] = True
                    following.append(int(targets[k]))
        frontier = following
        levels += 1
    return levels, seen


@idiom(reals())
def quicksort(a):
    stack = [(0, len(a) - 1)]
    while stack:
        low, high = stack.pop()
        if low >= high:
            continue
        pivot, i = a[high], low
        for j in range(low, high):
            if a[j] < pivot:
                a[i], a[j] = a[j], a[i]
                i += 1
        a[i], a[high] = a[high], a[i]
        stack.append((low, i - 1))
        stack.append((i + 1, high))


@idiom(N)
def primes_by_trial(n):
    primes = [2]
    for candidate in range(3, n, 2):
        for p in primes:
            if candidate % p == 0:
                break
        else:
            primes.append(candidate)
    return primes


@idiom(360360)
def factors(n):
    found, p = [], 2
    while n > 1:
        while n % p == 0:
            found.append(p)
            n //= p
        p += 1
    return found


@idiom(ints(10**6))
def list_in_each_round(numbers):
    count = 0
    for n in numbers:
        digits = []
        while n > 0:
            digits.append(n % 10)
            n //= 10
        if digits and digits[0] == digits[-1]:
            count += len(digits)
    return count


@idiom(lambda: reals()().tolist())
def list_argument(values):
    total = 0.0
    for i in range(len(values)):
        total += values[i] * i
    for value in values:
        total -= value
    return total


@idiom(lambda: reals(3000)().tolist())
def long_list_argument(values):
    best = values[0]
    for value in values:
        if value > best:
            best = value
    return best


@idiom(lambda: ints(1000, 40)().tolist())
def sorts_its_list(items):
    for i in range(1, len(items)):
        key, j = items[i], i - 1
        while j >= 0 and items[j] > key:
            items[j + 1] = items[j]
            j -= 1
        items[j + 1] = key
    return items


@idiom(ints(20))
def membership(x):
    distinct, count = [], 0
    for value in x:
        if value not in distinct:
            distinct.append(value)
        if value in (1, 3, 5):
            count += 1
    return distinct, count


# Comprehensions


@idiom(reals())
def list_comprehension(x):
    return np.array([value * 2 for value in x])


@idiom(reals())
def filtered_comprehension(x):
    return [i for i in range(len(x)) if x[i] > 0]


@idiom(reals(12, 14))
def nested_comprehension(a):
    return np.array([[a[i, j] * j for j in range(a.shape[1])] for i in range(a.shape[0])])


@idiom(reals(), reals(seed=3))
def sum_of_a_generator(x, y):
    return sum(a * b for a, b in zip(x, y)), sum(1 for a in x if a > 0)


@idiom(N)
def sum_of_python_floats(n):
    return sum(1 / k**2 for k in range(1, n))


@idiom(reals(30, 30), reals(30))
def sums_in_a_loop(a, b):
    out = np.zeros(len(b))
    for i in range(len(b)):
        out[i] = sum(a[i, j] * b[j] for j in range(i)) + sum([a[j, i] for j in range(i, len(b))])
    return out


@idiom(N)
def all_of_a_generator(n):
    count = 0
    for k in range(2, n):
        if all(k % d for d in range(2, math.isqrt(k) + 1)):
            count += 1
    return count


@idiom(reals())
def any_min_and_max(x):
    n = len(x)
    return any(v > 49 for v in x), min(abs(v) for v in x), max(x[i] - x[i - 1] for i in range(1, n))


@idiom(reals())
def builtins_on_arrays(x):
    return sum(x), max(x), min(x), any(x > 49), all(x > -60)


@idiom(reals())
def max_with_a_key(x):
    return max(range(len(x)), key=lambda i: x[i]), next(i for i, v in enumerate(x) if v > 45)


# Scratch arrays and slices


@idiom(offsets(), reals(9 * N), ints(N, 9 * N), reals())
def sparse_rows(starts, values, columns, x):
    y = np.empty(len(starts) - 1)
    for i in range(len(y)):
        a, b = starts[i], starts[i + 1]
        y[i] = values[a:b] @ x[columns[a:b]]
    return y


@idiom(offsets(), reals(9 * N))
def statistics_of_rows(starts, values):
    out = np.empty((len(starts) - 1, 4))
    for i in range(len(out)):
        row = values[starts[i] : starts[i + 1]]
        out[i, 0], out[i, 1] = row.sum(), row.max() - np.min(row)
        out[i, 2], out[i, 3] = np.mean(np.abs(row)), np.argmax(row)
    return out


@idiom(offsets(), reals(9 * N))
def writes_rows(starts, values):
    for i in range(len(starts) - 1):
        values[starts[i] : starts[i + 1]] -= values[starts[i] : starts[i + 1]].min()


@idiom(reals(300, 300), reals(300))
def triangle(a, x):
    out = np.zeros(len(x))
    for i in range(len(x)):
        out[i] = np.dot(a[i, :i], x[:i])
    return out


@idiom(offsets(), reals(9 * N))
def scratch_of_varying_size(starts, values):
    out = np.empty(len(starts) - 1)
    for i in range(len(out)):
        n = starts[i + 1] - starts[i]
        work = np.zeros(n + 1)
        for k in range(n):
            work[k + 1] = max(work[k], 0.0) + values[starts[i] + k]
        out[i] = work.max()
    return out


@idiom(reals())
def counted_and_then_filled(x):
    count = 0
    for value in x:
        if value > 0:
            count += 1
    out = np.empty(count)
    k = 0
    for value in x:
        if value > 0:
            out[k] = value
            k += 1
    return out


@idiom(reals())
def trimmed_result(x):
    out = np.empty(len(x))
    k = 0
    for value in x:
        if value > 0:
            out[k] = value
            k += 1
    return out[:k]


@idiom(ints(30))
def size_from_the_data(x):
    counts = np.zeros(x.max() + 1, np.int64)
    for value in x:
        counts[value] += 1
    return counts


@idiom(reals(), 8)
def rolling_window(x, width):
    out = np.empty(len(x))
    for i in range(len(x)):
        out[i] = x[max(0, i - width + 1) : i + 1].sum()
    return out


@idiom(reals(), 5)
def rolling_median(x, width):
    out = np.zeros(len(x))
    for i in range(len(x) - width):
        out[i] = np.median(x[i : i + width]) + np.sort(x[i : i + width])[1]
    return out


@idiom(reals(20, 3))
def small_vectors(points):
    total = np.zeros(3)
    for i in range(len(points)):
        for j in range(i + 1, len(points)):
            d = points[i] - points[j]
            if np.dot(d, d) < 2000:
                total += np.cross(d, np.array([1.0, i, points[j, 0]]))
    return total


@idiom(reals(12, 12))
def pivoting(a):
    n = len(a)
    for k in range(n):
        p = k + np.argmax(np.abs(a[k:, k]))
        if p != k:
            a[[k, p]] = a[[p, k]]
        for i in range(k + 1, n):
            a[i, k:] -= np.sign(a[i, k]) * a[k, k:]
    return a


@idiom(ints(3, 20), ints(3, 24, seed=5))
def two_rows(a, b):
    previous, row = np.arange(len(b) + 1), np.zeros(len(b) + 1, np.int64)
    for i in range(len(a)):
        row[0] = i + 1
        for j in range(len(b)):
            row[j + 1] = min(row[j] + 1, previous[j + 1] + 1, previous[j] + (a[i] != b[j]))
        previous, row = row, previous
    return previous[-1]


@idiom(reals())
def merge_sort(a):
    n, width = len(a), 1
    source, target = a.copy(), np.empty_like(a)
    while width < n:
        for low in range(0, n, 2 * width):
            middle, high = min(low + width, n), min(low + 2 * width, n)
            i, j = low, middle
            for k in range(low, high):
                if i < middle and (j >= high or source[i] <= source[j]):
                    target[k] = source[i]
                    i += 1
                else:
                    target[k] = source[j]
                    j += 1
        source, target = target, source
        width *= 2
    return source


# Numbers


@idiom(ints(256, dtype=np.uint8))
def fnv64(data):
    digest = 0xCBF29CE484222325
    for byte in data:
        digest = ((digest ^ int(byte)) * 0x100000001B3) & 0xFFFFFFFFFFFFFFFF
    return digest


@idiom(ints(256, dtype=np.uint8))
def murmur32(data):
    h = 0x9747B28C
    for byte in data:
        k = (int(byte) * 0xCC9E2D51) & 0xFFFFFFFF
        k = ((k << 15) | (k >> 17)) & 0xFFFFFFFF
        h ^= (k * 0x1B873593) & 0xFFFFFFFF
        h = (h * 0x85EBCA6B + 0xE6546B64) % 2**32
    return h


@idiom(N, 42)
def lcg64(n, state):
    out = np.empty(n)
    for i in range(n):
        state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
        out[i] = (state >> 11) / 2**53
    return out, state


@idiom(N, 88172645463325252)
def xorshift64(n, x):
    mask, total = (1 << 64) - 1, 0
    for _ in range(n):
        x ^= (x << 13) & mask
        x ^= x >> 7
        x ^= (x << 17) & mask
        total += x % 100
    return total


@idiom(N, 7)
def lcg48(n, state):
    total = 0
    for _ in range(n):
        state = (state * 0x5DEECE66D + 11) & ((1 << 48) - 1)
        total += state >> 40
    return total


@idiom(3, 10**15, 2**61 - 1)
def modular_power(base, exponent, modulus):
    result = 1
    while exponent > 0:
        if exponent & 1:
            result = result * base % modulus
        base = base * base % modulus
        exponent >>= 1
    return result


@idiom(N)
def fermat_test(n):
    count = 0
    for k in range(3, n):
        count += pow(2, k - 1, k) == 1
    return count


@idiom(N)
def methods_of_numbers(n):
    total = 0
    for k in range(n):
        total += k.bit_length() + k.bit_count() + (k / 4).is_integer()
    return total


@idiom(15)
def combinatorics(n):
    total = 0
    for k in range(n):
        total += math.factorial(k) + math.comb(n, k) + math.lcm(k, 6) + math.gcd(k, 12, 18)
    return total


@idiom(reals())
def more_math(x):
    total = 0.0
    for value in x:
        fraction, whole = math.modf(value)
        mantissa, exponent = math.frexp(value)
        total += fraction + whole + math.ldexp(mantissa, exponent) + round(float(value), 1)
        total += math.isclose(value, 1.0) + math.floor(math.lgamma(abs(value) / 20 + 1.01))
    return total


@idiom(reals())
def complex_math(x):
    total = 0
    for value in x:
        z = cmath.sqrt(complex(value, 1.0)) + cmath.log(value + 2j) + cmath.sin(1j + value)
        total += round(cmath.phase(z) + abs(cmath.rect(2.0, value)) + (z**0.5).real + cmath.polar(z)[0])
    return total


@idiom(lambda: reals()().astype(np.float32))
def float32_scalars(x):
    total = 0
    for value in x:
        total += round(value) + math.floor(value) + int(np.float32(0.5) * value) + np.isnan(value)
    return total


@idiom(1071, 462)
def euclid(a, b):
    while b:
        a, b = b, a % b
    return a


class Particle:
    def __init__(self, x, v):
        self.x, self.v = x, v

    def step(self, force):
        self.v += force
        self.x += self.v
        if abs(self.x) > 100:
            self.v = -self.v / 2


@idiom(reals())
def methods(forces):
    particle = Particle(0.0, 0.0)
    for force in forces:
        particle.step(force)
    return particle.x


@idiom(reals())
def closures(x):
    total = 0.0

    def add(value):
        nonlocal total
        if value > 0:
            total += value

    for value in x:
        add(value)
    return total


@idiom(reals())
def compares_tuples(x):
    best = (math.inf, -1)
    for i in range(len(x)):
        if (abs(x[i]), i) < best:
            best = (abs(x[i]), i)
        best = min(best, (x[i] + 60, i))
    return best


@idiom(reals())
def flag_is_a_bool(x):
    inside, count = False, 0
    for value in x:
        if (value > 0) is not inside and inside is False:
            count += 1
        inside = bool(value > 0)
    return count


# Traps


@idiom(reals())
def two_names_for_one_list(x):
    kept = alias = []
    holder = {"items": kept}
    for value in x:
        if value > 0:
            kept.append(value)
        elif alias:
            holder["items"].pop()
    return kept, alias is kept, len(holder["items"])


@idiom(reals(), lambda: np.zeros(N))
def pops_an_empty_list(x, out):
    stack = [1.0, 2.0]
    for i in range(len(x)):
        out[i] = stack.pop() if x[i] < 20 else 0.0
        if x[i] > 0:
            stack.append(x[i])


@idiom(reals())
def nothing_is_kept(x):
    found, pairs = [], []
    for i in range(len(x)):
        if x[i] > 1000:
            found.append(i)
            pairs.append((i, x[i]))
    return np.array(found), np.array(pairs), found, sum(found), max(found, default=None)


@idiom(reals(3000))
def long_queue(x):
    queue, total = [], 0.0
    for value in x:
        queue.append(value)
        queue.append(1)
        if value > 0:
            total += queue.pop(0)
    return total, queue


@idiom(ints(9))
def removes_while_it_walks(x):
    items = [int(value) for value in x]
    for item in items:
        if item > 4:
            items.remove(item)
    return items


@idiom(lambda: ints(50, 100)().tolist(), ints(101))
def list_argument_before_an_error(items, places):
    for k in places:
        items[k] += 1


@idiom(lambda: ints(50, 100)().tolist(), reals())
def list_argument_changes_type(items, x):
    for i in range(len(x)):
        items[i % 50] += x[i]
        if x[i] > 45:
            items.append(i)


@idiom(reals())
def max_of_nothing(x):
    return max(value for value in x if value > 1000)


@idiom(lambda: np.where(reals()() > 40, np.nan, reals()()))
def extremes_with_nan(x):
    return (
        max(x),
        min(value for value in x[5:]),
        max(x[np.argmax(np.isnan(x)) :]),
        max(range(len(x)), key=lambda k: x[k]),
    )


@idiom(reals(), lambda: np.zeros(N))
def any_stops_early(x, seen):
    def look(i):
        seen[i] = 1.0
        return x[i] > 45

    return any(look(i) for i in range(len(x)))


@idiom(N)
def python_sums_its_floats_in_its_own_way(n):
    return sum(0.1 * k if k % 3 else 1e16 * (1 - k % 2 * 2) for k in range(n))


@idiom(reals())
def none_is_used_as_a_number(x):
    best, total = None, 0.0
    for value in x:
        if value > 49.5:
            best = value
        if value < -45:
            total += best
    return total


@idiom(ints(2**62), ints(2**62, seed=3), ints(2**62, seed=4))
def remainders_of_long_products(a, b, c):
    out = []
    for i in range(len(a)):
        x, y, m = int(a[i]) - 2**61, int(b[i]), (int(c[i]) >> i % 60 | 1) * (1 - i % 2 * 2)
        out.append(
            (
                (x * y + y) % m,
                x * y % 2**63,
                (x * y & 2**64 - 1) >> 1,
                (x << i % 70 & 2**64 - 1) // 3,
                pow(x, i, abs(m)),
            )
        )
    return out


@idiom(ints(2**62))
def unsigned_ints(a):
    h, out, total = 2**63, np.zeros(len(a), np.uint64), 0.0
    for i in range(len(a)):
        h = (h * 31 + int(a[i])) % 2**64
        out[i] = h
        total += h / 2**64 + (h > 2**63 + 5) + (h < i) + h % 1000 + float(h) / 2**70 + h.bit_length()
    return h, out, total


@idiom(lambda: np.arange(-400, 400) / 200 + 0.005)
def rounds_to_digits(x):
    return [round(float(value), 2) for value in x], [round(float(value) * 1e15, 1) for value in x]


@idiom(ints(40, 50, 3))
def ranges_from_data(bounds):
    total = 0
    for a, b, c in bounds:
        for k in range(a - 20, b - 20, c % 7 - 3 or 5):
            total += k
        for k in reversed(range(a, b, c + 1)):
            total = (total * 3 + k) % 1000
    return total, k


@idiom(offsets(), reals(9 * N), lambda: np.zeros(N))
def empty_slice_has_no_maximum(starts, values, out):
    for i in range(len(out)):
        out[i] = values[starts[i] : starts[i + 1] - (i > 150) * 9].max()


@idiom(reals(100))
def slices_overlap(x):
    for i in range(1, len(x)):
        x[i:] = (x[i - 1 : -1] + x[i:]) % 8
        x[:i] = x[:i][::-1]


@idiom(reals())
def finally_runs_on_every_way(x):
    visits = total = 0
    for i in range(len(x)):
        try:
            if x[i] > 40:
                continue
            total += 60 // (i % 5)
        except ZeroDivisionError:
            total -= 1
        else:
            total += 2
        finally:
            visits += 1
    return visits, total


@idiom(reals(), ints(N + 30))
def handler_reads_the_error(x, places):
    total = 0
    for k in places:
        try:
            total += x[k] > 0
        except IndexError as error:
            total += len(str(error))
    return total


@idiom(reals(), lambda: np.zeros(N))
def handler_for_another_error(x, out):
    for i in range(len(x)):
        try:
            out[i] = 1 / (i - 150)
        except ValueError:
            out[i] = 5


@idiom(reals(6, 7))
def breaks_out_of_a_product(a):
    for i, j, k in itertools.product(range(6), range(7), (1, 2)):
        if a[i, j] > 45 and k == 2:
            break
        a[i, j] += k
    else:
        i = None
    return i, j, k


@idiom(offsets(), reals(9 * N), ints(N, 9 * N))
def scatters_rows(starts, values, columns):
    y = np.zeros(N)
    for i in range(len(starts) - 1):
        y[columns[starts[i] : starts[i + 1]]] += values[starts[i] : starts[i + 1]]
    return y


@idiom(offsets(), reals(9 * N))
def slice_outlives_its_source(starts, values):
    total = 0.0
    for i in range(len(starts) - 1):
        doubled = values[starts[i] : starts[i + 1]] * 2
        values[starts[i]] = 7
        total += doubled.sum()
    return total


@idiom(offsets(), ints(N, 9 * N), reals(9 * N))
def shortest_paths(starts, targets, lengths):
    distance = np.full(len(starts) - 1, np.inf)
    heap = [(0.0, 0)]
    while heap:
        d, node = heapq.heappop(heap)
        if d < distance[node]:
            distance[node] = d
            for k in range(starts[node], starts[node + 1]):
                heapq.heappush(heap, (float(d + abs(lengths[k])), int(targets[k])))
    return distance


@idiom(30)
def pascal(n):
    row = [1]
    for _ in range(n):
        row = [1] + [row[j] + row[j + 1] for j in range(len(row) - 1)] + [1]
    return row[::-2]


@idiom(np.linspace(0, 1, 400), np.array([0.2, 0.5, 0.9]))
def short_generator_with_a_filter(x, edges):
    above = 0
    for i in range(len(x)):
        above += sum(1 for j in range(3) if edges[j] < x[i])
    return above, sum(edges[j] for j in range(3) if edges[j] < x.mean())


@idiom(np.linspace(0, 1, 400))
def short_search_with_a_filter(x):
    return any(x[j] > 0.006 for j in range(4) if x[j + 1] > 0.003), next(j for j in range(4) if x[j] > 0.003)


# Sorting


def with_nans(*shape):
    return lambda: np.where(ints(9, *shape)() == 0, np.nan, reals(*shape)())


@idiom(with_nans(14, 40), ints(9, 14, 40, dtype=np.uint8))
def median_filters(image, levels):
    out, window = np.zeros((3, *image.shape)), np.empty(4)
    for i in range(1, image.shape[0] - 1):
        for j in range(1, image.shape[1] - 1):
            out[0, i, j] = np.median(image[i - 1 : i + 2, j - 1 : j + 2])
            out[1, i, j] = np.median(levels[i : i + 2, max(j - 2, 0) : j + 1])
            window[:] = image[i, j], image[i - 1, j], image[i + 1, j], np.inf
            window.sort()
            out[2, i, j] = window[2]
    return out


@idiom(ints(5, 20, 70), reals(20, 70))
def ranks_with_ties(keys, values):
    orders, quantiles = np.empty_like(keys), np.empty((len(keys), 2))
    for i in range(len(keys)):
        orders[i] = np.argsort(keys[i])
        quantiles[i, 0], quantiles[i, 1] = np.percentile(values[i], 90), np.quantile(values[i, :7], 0.3)
    return orders, quantiles


@idiom(offsets(40, 60), with_nans(2400), reals(2400))
def sorted_segments(starts, holes, values):
    out = np.empty((len(starts) - 1, 4))
    for i in range(len(starts) - 1):
        part = values[starts[i] : starts[i + 1]]
        out[i, 0], out[i, 1] = np.median(holes[starts[i] : starts[i + 1]]), np.percentile(part, 25)
        out[i, 2], out[i, 3] = np.argsort(part)[-1], np.ptp(part)
        part.sort()
    return out


@idiom(with_nans(), 5)
def windows_with_gaps(x, width):
    out = np.empty((len(x), 4))
    for i in range(len(x)):
        window = x[max(i - width, 0) : i + 1]
        out[i, 0], out[i, 1] = np.nanmax(window), np.nanmean(window)
        out[i, 2], out[i, 3] = np.nansum(np.diff(window)), np.nanmin(x[i:])
    return out


@idiom(reals(12, 300))
def distances_of_long_rows(points):
    out = np.empty((len(points), len(points)))
    for i in range(len(points)):
        for j in range(len(points)):
            out[i, j] = np.abs(points[i] - points[j]).sum()
    return out


@idiom(reals(30, 6), ints(6, 30))
def rows_as_lists(points, places):
    out = np.empty((len(points), 4))
    for i in range(len(points)):
        first, second, *_ = points[i].tolist()
        out[i, 0], out[i, 1] = first * second, sorted(points[i])[-2]
        out[i, 2], out[i, 3] = sorted([first, i, points[i, 5]])[1], np.delete(points[i], places[i]).max()
    return out


@idiom(reals(20, 2), reals(20, 2))
def walls_by_coordinates(positions, velocities):
    for _ in range(12):
        positions += velocities
        for axis in range(2):
            is_out = np.where(positions[:, axis] > 1)
            positions[is_out, axis] = 2 - positions[is_out, axis]
            velocities[is_out, axis] *= -1
    return positions


@idiom(reals(20, 1, 1))
def functions_of_pythons_numbers(gains):
    out = np.zeros((20, 8))
    for t in range(20):
        z = t / 8
        out[t, :2] = np.dot(gains[t], z)[0, 0], np.dot(z, np.atleast_2d(z))[0, 0]
        out[t, 2:4] = np.repeat(z, 2) + np.tile(t, 2) + np.append(z, t) + np.broadcast_to(z, 2)
        out[t, 4] = np.sum(z) + np.mean(t) + np.max(t) + np.min(z) + np.any(z) + np.all(t) + np.nan_to_num(z)
        out[t, 5] = np.linalg.norm(z) + np.size(z) + np.ndim(t) + len(np.shape(z)) + np.outer(z, t)[0, 0]
        out[t, 6] = np.reshape(z, (1, 1))[0, 0] + np.ravel(t)[0] + np.expand_dims(z, 0)[0]
        out[t, 7] = np.atleast_1d(t)[0] + np.atleast_3d(z)[0, 0, 0] + np.interp(z, [0.0, 4.0], [0.0, 8.0])
    return out


@idiom(reals(), offsets(20))
def clips_by_keywords(x, starts):
    for k in range(20):
        x[starts[k] : starts[k + 1]] = np.clip(x[starts[k] : starts[k + 1]], a_min=-k, a_max=k)
    return x


@idiom(reals(), ints(6), dict)
def overrides_that_may_be_missing(x, picks, overrides):
    for k in picks:
        fixed = {1: 0.5, 4: 2.0}.get(k)
        x[k] += overrides.get(k, x[k + 1]) if fixed is None else fixed
    return x

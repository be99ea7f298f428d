"""Programs with loops and branches. Each takes an array and a count of at least 8."""

import dataclasses
import math

import numpy as np

ROLLED, REFUSED = {}, {}


def rolled(function):
    ROLLED[function.__name__] = function
    return function


def refused(function):
    """It cannot be rolled exactly, so it is unrolled or recorded."""
    REFUSED[function.__name__] = function
    return function


@rolled
def rebinds(x, n):
    for _ in range(n):
        x = x * 0.5 + 1
    return x


@rolled
def in_place(u, n):
    for _ in range(n):
        u[1:-1] += 0.25 * (u[2:] - 2 * u[1:-1] + u[:-2])
    return u


@rolled
def keeps_the_first(x0, n):
    x = x0
    for _ in range(n):
        x = x * 0.5 + x0
    return x, x0


@rolled
def leapfrog(u, n):
    previous = u * 0.5
    for step in range(n):
        u, previous = 0.5 * (np.roll(u, 1) + previous) + step * 0.125, u
    return u, previous


@rolled
def double_buffers(x, n):
    old, new = x.copy(), x.copy()
    for _ in range(n):
        new[1:-1] = 0.5 * (old[2:] + old[:-2])
        old, new = new, old
    return old, new


@rolled
def double_buffers_with_the_callers(old, n):
    new = old.copy()
    for _ in range(n):
        new[1:-1] = 0.5 * (old[2:] + old[:-2])
        old, new = new, old
    return old, new


@rolled
def double_buffers_until_done(old, n):
    new = old.copy()
    while True:
        new[1:-1] = 0.25 * (old[2:] + old[:-2])
        if np.abs(new - old).max() < 1 / n:
            return old, new
        old, new = new, old


@rolled
def python_numbers(x, n):
    t, k, total = 0.0, 0, 0
    for step in range(2, 2 * n, 2):  # noqa: B007
        t += 0.25
        k += 3
        total = total + x * t
    return t, k, step, total


@rolled
def fills_rows(x, n):
    out = np.empty((n + 1, *x.shape), x.dtype)
    out[0] = x
    for t in range(n):
        out[t + 1] = out[t] * 0.5 + t
    return out


@rolled
def appends(x, n):
    states, tops, times = [x], [], []
    for t in range(n):
        x = states[-1] * 0.5 + 1
        states.append(x)
        tops.append(x.max())
        times.append((t, t * 0.5))
    return np.array(states), np.stack(states, axis=1), tops, times, len(tops), np.max(tops), states, x


@rolled
def appends_until_done(x, n):
    changes, states = [], []
    while True:
        new = x * 0.5 + 1
        changes.append(np.abs(new - x).max())
        if changes[-1] < 1 / n:
            break
        states.append(x := new)
    return x, changes, np.array(states)


@rolled
def appends_after_a_test(x, n):
    tops, top = [], 0.0
    while x.max() > 1 / n:
        x = x * 0.5
        tops.append(top := float(x.max()))
    return x, tops, top


@rolled
def reads_what_it_has_appended(x, n):
    states = [x * 1]
    for _ in range(n):
        states.append(states[-1] * 0.5 + 1)
    total = states[3] + sum(states)
    for k, state in enumerate(reversed(states)):
        total = total * 0.5 + state - states[k]
    return total, np.vstack(states), np.concatenate(states), np.hstack(states), np.column_stack(states)


@rolled
def rows(x, n):
    table = x * np.arange(n, dtype=x.dtype)[:, None]
    total = np.zeros_like(x)
    for k, (row, other) in enumerate(zip(table, reversed(table)), 1):
        total = total * 0.5 + row * k - other
        row += 1
    return total, table


@rolled
def by_length(x, n):
    table = x * np.arange(n, dtype=x.dtype)[:, None]
    for k in reversed(range(1, len(table))):
        table[k - 1] += table[k] * 0.5
    return table


@rolled
def converges(x, n):
    change, rounds = 1.0, 0
    while change > 1 / n:
        new = x * 0.5 + 1
        change = np.abs(new - x).max()
        x = new
        rounds += 1
    return x, rounds


@rolled
def tests_first(x, n):
    while x.max() > n / 4:
        x = x * 0.5
    return x


@rolled
def returns_early(x, n):
    for step in range(n):
        new = x * 0.5 + 1
        if np.abs(new - x).max() < 1e-3:
            return x, step
        x = new
    return x, -1


@rolled
def breaks_and_continues(x, n):
    for step in range(n):
        if step % 3 == 1:
            continue
        x = x + 1
        if x.min() > 12:
            x = -x
            break
    else:
        x = x * 2
    return x


@rolled
def nested(x, n):
    for outer in range(n):
        for inner in range(outer):
            x[0] += inner
        while x.max() > 4:
            x *= 0.5
    return x


@rolled
def branches(x, n):
    y = x * 2
    if y.max() > n:
        y -= 1
        scale = 2.0
    elif y.min() < 0 and not y[0] > 0:
        scale = 3.0
    else:
        return x
    return y * scale if y[1] > 0 else -y


@rolled
def best_so_far(x, n):
    best, lowest = x, np.abs(x).max()
    for step in range(n):
        x = np.roll(x, 1) * (step % 3 - 0.5)
        if np.abs(x).max() < lowest:
            best, lowest = x, np.abs(x).max()
    return best, lowest


@dataclasses.dataclass
class Particle:
    position: np.ndarray
    velocity: np.ndarray
    time: float = 0.0

    def step(self, dt):
        self.velocity = self.velocity - dt * self.position
        self.position += dt * self.velocity
        self.time += dt


@rolled
def objects_and_containers(x, n):
    particle, state, layers = Particle(x * 1, x * 0), {"sum": x * 0}, [x, x * 2]
    for _ in range(n):
        particle.step(0.125)
        state["sum"] = state["sum"] + particle.position
        layers = [layer * 0.5 + state["sum"] for layer in layers]
    return particle, state, layers


@rolled
def closures(x, n):
    total = x * 0

    def add(term):
        nonlocal total
        total = total * 0.5 + term

    def settle(y):
        for _ in range(n):
            y = y * 0.5
        return y

    for k in range(n):
        add(settle(x + k))
    return total


@rolled
def asserts(x, n):
    assert x.ndim == 1 and x.max() < 1e9, "too large"
    for _ in range(n):
        x += 1
        if x.max() > 12:
            raise ValueError("diverged")
    return x


@rolled
def index_error_in_a_late_round(x, n):
    for k in range(n):
        x[k * (len(x) // 8 + 1)] = k
    return x


@rolled
def elements(x, n):
    total = 0.0
    for k in range(1, len(x)):
        x[k] += x[k - 1] * 0.5
        total += math.sqrt(abs(x[k]))
    return total > 0


@refused
def appends_one_array_again_and_again(x, n):
    states = []
    for _ in range(n):
        x += 1
        states.append(x)
    return states


@refused
def writes_what_may_be_the_argument(x, n):
    y = x if x[0] > 0 else -x
    y += n
    return y


@refused
def changes_type(x, n):
    value = 1
    for step in range(n):
        value = x * value if step % 2 else 2
    return value


@refused
def indexes_a_list(x, n):
    weights = [0.5 * k for k in range(n)]
    for k in range(n):
        x = x * 0.5 + weights[k]
    return x


@refused
def grows(x, n):
    x = x[:2]
    for _ in range(n):
        x = np.concatenate([x, x[-1:]])
    return x


@refused
def counts_a_size(x, n):
    size = 1
    while size < n:
        size *= 2
    return np.zeros(size, x.dtype)


@rolled
def appends_in_two_loops(x, n):
    log = []
    for k in range(n):
        x = x * 0.5 + k
        log.append(x[0])
    for k in range(n):
        x = x * 0.5 - k
        log.append(x[1])
    return np.array(log)


@rolled
def appends_before_the_step(x, n):
    log = []
    for _ in range(n):
        log.append(x)
        x = x * 0.5 + 1
    return log


@rolled
def appends_a_state_that_may_stay(x, n):
    chain = []
    for k in range(n):
        if x[k % 5] > 2:
            x = x[::-1] * 0.5 + 1
        chain.append(x)
    return np.array(chain)


@rolled
def returns_a_list_and_its_array(x, n):
    log = []
    while len(log) < n:
        log.append(x * len(log))
    return np.array(log), log


@rolled
def returns_its_history_from_two_places(x, n):
    log = []
    for _ in range(n):
        x = x * 0.5
        log.append(abs(x).max())
        if log[-1] < 0.003:
            return x, np.array(log)
    return -x, np.array(log)


@refused
def returns_items_that_may_be_one_array(x, n):
    chain, y = [], x * 2
    for k in range(n):
        if y[k % 5] > 2:
            y = y * 0.5
        chain.append(y)
    return chain


@refused
def writes_an_item_two_rounds_later(x, n):
    log, new, old, older = [], x * 1, x * 2, x * 3
    for _ in range(n):
        older += 1
        new, old, older = new + 1, new, old
        log.append(new)
    return np.array(log)


@refused
def asks_for_identity(x, n):
    y, count = x, 0
    for k in range(n):
        count += y is x
        if x[k % 5] > 2:
            y = y * 2
    return count


@refused
def writes_what_a_generator_holds(x, n):
    def twice(y):
        yield y
        yield y * 1

    def bump(y):
        y = y if y[1] > 0 else -y
        y += n

    items = twice(x * 2)
    bump(next(items))
    return next(items)


@refused
def may_leave_a_cell_empty(x, n):
    for k in range(n):
        if x.max() > k + 1:
            found = x[k % 5]
    return (lambda: found)()


@refused
def shares_an_iterator(x, n):
    steps = enumerate(range(2 * n))
    for k, _ in steps:
        x = x + k + next(steps)[1]
    return x


@refused
def appends_to_the_callers_list(x, n):
    def fill(log):
        for k in range(n):
            log.append(x * k)

    fill(log := [])
    return log


@refused
def may_leave_a_variable_unbound(x, n):
    for k in range(n):
        if x.max() > k + 100:
            found = k
    return found

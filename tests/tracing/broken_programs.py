"""Programs with unknown code in every kind of place. Each takes an array and an unknown `note`."""

import contextlib
import dataclasses
import functools
import math

import numpy as np
import scipy.integrate
import scipy.optimize

PROGRAMS = {}
total = 0.0


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def smooth(u):
    return 0.5 * u + 0.25 * (np.roll(u, 1) + np.roll(u, -1))


@program
def between_two_steps(u, note):
    v = smooth(u) * 2
    note(v)
    u += v
    return smooth(v), u


@program
def in_every_round(u, note):
    for step in range(12):
        u = smooth(u)
        note(step, u)
        u[step] += 1
    return u, step


@program
def in_some_rounds(u, note):
    top = 0
    for step in range(3, 60, 2):
        u[1:] += u[:-1] * 0.125
        if step % 5 == 0:
            shown = u * 2
            note(f"{step}: {top}", shown)
        top = u.max()
    return u, top, step


@program
def in_the_last_round_of_a_backward_loop(u, note):
    for step in range(40, 0, -3):
        u = smooth(u) + step
        if step == 1:
            note(u)
    else:
        u = u - 1
    return u


@program
def printed(u, note):
    for step in range(30):
        u = smooth(u)
        if step % 7 == 3 or u[0] < -1:
            print(step, u[0])
            continue
        u[0] += 1
    return u


@program
def before_a_break(u, note):
    for step in range(1000):
        new = smooth(u)
        if np.abs(new - u).max() < 0.01:
            print("converged after", step)
            break
        u = new
    else:
        print("did not converge")
    return u, step


@program
def before_a_return(u, note):
    for i in range(20):
        for j in range(len(u)):
            u[j] += i
            if u[j] > 100:
                note(i, j)
                return u[: j + 1] * 2
    return None


@program
def in_a_while(u, note):
    t, steps = 0, 0
    while t < 3:
        dt = min(0.25, 1 / np.abs(u).max())
        u = smooth(u)
        t, steps = t + dt, steps + 1
        if steps % 4 == 0:
            print(t)
    return u, t, steps


@program
def in_the_test_of_a_while(u, note):
    steps = 0
    while note(steps) is None and steps < 9:
        u, steps = smooth(u), steps + 1
    while True:
        u = u * 0.5
        note(u)
        if u.max() < 1:
            return u


@program
def in_an_inner_loop(u, note):
    for outer in range(4):
        u = u + outer
        for inner in range(outer, 25):
            u = smooth(u)
            if inner == 11:
                note(outer, u)
        u = u * 0.5
    return u


@program
def in_loops_over_other_things(u, note):
    for k, weight in enumerate(u[:10].copy()):
        u = u + weight
        if k == 4:
            note(k)
    for name, scale in {"a": 2, "b": 0.5}.items():
        u = smooth(u) * scale
        note(name)
    return u


@program
def in_a_helper(u, note):
    def step(u, k):
        v = smooth(u)
        if k % 3 == 0:
            note(v)
        return v + u

    for k in range(10):
        u = step(u, k)
    return [step(u * k, k) for k in range(4)]


@program
def beside_cells(u, note):
    scale = 1.0

    def scaled():
        return u * scale

    for _ in range(10):
        scale += 1
        u = scaled() / 8
        note(scaled())
    return [u * scale for _ in range(2)], scaled()


@program
def beside_a_global(u, note):
    global total
    total = 0.0
    for step in range(20):
        total += u[step]
        u = smooth(u)
        if step % 6 == 0:
            note(total)
    return total


@dataclasses.dataclass
class Rod:
    u: np.ndarray
    t: float = 0.0

    def run(self, steps, note):
        history = []
        for step in range(steps):
            self.u = smooth(self.u)
            self.t += 0.5
            history.append(self.u[0])
            if step % 8 == 0:
                note(self.t, len(history), self.u)
        return history


@program
def in_a_method(u, note):
    rod = Rod(u)
    return functools.partial(rod.run, 30)(note), rod


@program
def inside_with(u, note):
    with contextlib.suppress(IndexError), contextlib.nullcontext(3) as shift:
        for step in range(100):
            u[step + shift] += u[step]
            last = u * 2
    note(step)
    return u, last


@program
def inside_try(u, note):
    done = 0
    try:
        for step in range(100):
            u = smooth(u)
            u[int(u[0]) + step] += 1
            done += 1
            if step % 10 == 0:
                note(done)
    except IndexError:
        note("stopped at", step, done)
    finally:
        u = u * 2
    return u


@program
def raises_late(u, note):
    for step in range(40):
        u += 1
        if step % 9 == 0:
            note(u)
        u[0] = math.sqrt(30 - step)


@program
def raises_with_a_message(u, note):
    note()
    for step in range(40):
        u *= 2
        if u.max() > 1e6:
            raise ValueError(f"blew up at step {step}")


@program
def outgrows_64_bits(u, note):
    product = 1
    for step in range(1, 40):
        product *= step
        u[0] += 1
        if step % 15 == 0:
            note(product)
    return product


@program
def unbound_afterwards(u, note):
    for step in range(10):
        u += 1
        if u[0] > 1000:
            found = u * 2
        note(step)
    return found


@program
def deletes_and_rebinds(u, note):
    v = u * 2
    note(v)
    w = v + u
    del v
    u = w.reshape(2, -1) * 2
    note(u)
    try:
        return v  # noqa: F821
    except UnboundLocalError:
        return u


@program
def lets_go_of_an_object(u, note):
    class Resource:
        def __del__(self):
            note("freed")

    held = Resource()
    u = u * 2 + 1
    held = None  # noqa: F841
    u = u * 2 + 1
    note("after")
    return u


@program
def keeps_views(u, note):
    inner, flat = u[1:-1], u.reshape(2, -1)
    for step in range(10):
        inner += u[2:] * 0.5
        note(step)
        flat[0] *= 0.5
    return inner, flat, inner.base is u


@program
def swaps_buffers(u, note):
    v = np.zeros_like(u)
    for step in range(21):
        v[1:] = u[:-1] + 1
        u, v = v, u
        if step % 4 == 0:
            note(u)
    return u, v


@program
def generator(u, note):
    def states(u):
        for step in range(12):
            u = smooth(u)
            if step % 2:
                u = u + ((yield u * 2) or 0)
        return u

    source = states(u)
    return next(source), source.send(3), list(source)


@program
def idle_loops_then_work(u, note):
    counts = {}
    for k in range(300):
        try:
            counts[str(k % 7)] += len([str(j) for j in range(70) if 1 / (k % 150 - j + 69)])
        except (KeyError, ZeroDivisionError):
            counts[str(k % 7)] = 0
    note(counts)
    for _ in range(10):
        u = smooth(u)
    return u


@program
def specialised_to_each_round(u, note):
    for step in range(30):
        u = np.concatenate([u[step:], u[:step]]).reshape(-1, *[1] * (step % 20)).ravel() + 1
        note(step)
    return u


@program
def in_expressions(u, note):
    v = (note(u * 2 + 1) or smooth(u)) * 3
    return {"a": v + 1, "b": note(v * v, *[v + 1])}, np.maximum(v, len(str(v[0])))


@program
def in_the_middle_of_arithmetic(u, note):
    def noted(v, scale=1):
        note(v)
        return v * scale

    holder = Rod(noted)
    for step in range(3):
        u = u + np.sqrt(noted(u * u, scale=step + 1) + 1) * smooth(2 * holder.u(noted(u) - 1).clip(0, 3))
        u[:2] += noted(u[2:4] * 2) if step else -noted(u[:2])
    return u


@program
def beside_a_match_and_an_exception(u, note):
    error = AttributeError("kept", name="u")
    for options in ({"scale": 2, "shift": 1}, [3], {}):
        u = smooth(u)
        match options:
            case {"scale": scale, **rest}:
                u = u * scale + len(rest)
            case [shift]:
                u = u + shift
    note(u)
    return u, error.name


@program
def solver_callbacks(u, note):
    def falls(t, y):
        return y[0] + 2

    falls.terminal = True
    solution = scipy.integrate.solve_ivp(lambda t, y: smooth(y) - y - 1, (0, 50), u, events=falls)
    root = scipy.optimize.brentq(lambda s, v: (smooth(v) * s).max() - 1, 0, 5, args=(u,))
    return solution.status, solution.y, root


@program
def in_some_rounds_over_arrays(u, note):
    total, grid = 0.0, u.reshape(16, 2)
    for k, (row, value, step) in enumerate(zip(grid, u[::-1], range(90, 0, -3)), 5):
        row += value * 0.25 + step
        total += row.sum() * k
        if k % 6 == 0:
            note(k, row, value, total)
    return total, k, row, value, step


@program
def with_an_iterator_that_is_also_advanced_elsewhere(u, note):
    rows, pairs, total = iter(u), iter(u), 0.0
    for k, value in enumerate(rows):
        total += value * k
        if k % 9 == 0:
            note(next(rows, None))
    for first, second in zip(pairs, pairs):
        total += first / (second + 1)
        if first == 4:
            note(total)
    return total, next(rows, None)


@program
def with_a_strict_zip_of_unequal_arrays(u, note):
    for k, value in zip(range(30), u, strict=True):
        u[k] = value * 2
        if k == 11:
            note(u)


@program
def with_swapped_buffers(u, note):
    first, second = old, new = u, u * 2
    for step in range(31):
        new[1:-1] = 0.5 * (old[2:] + old[:-2])
        old, new = new, old
        if step % 7 == 0:
            note(old, first, old is first)
    return old, new, first, second, old is second

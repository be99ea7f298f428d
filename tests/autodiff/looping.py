"""Programs whose loops and branches stay rolled. Each takes a series `x`, parameters `p` and a count."""

import numpy as np

import numfuse as nf


def arguments(seed=0, length=10):
    rng = np.random.default_rng(seed)
    return rng.uniform(0.5, 1.5, (length, 3)), rng.uniform(0.5, 1.5, 3)


def runge_kutta(x, p, steps):
    def slope(u):
        return np.array([p[0] * u[0] - p[1] * u[0] * u[1], p[2] * u[0] * u[1] - u[1]])

    u, h, total = x[0, :2], 0.5 / steps, 0.0
    for _ in range(steps):
        u = u + h * slope(u + h / 2 * slope(u))
        total += np.sum((u - 1) ** 2)
    return total * u


def hidden_markov(x, p, steps):
    moves = np.exp(np.outer(p, p))
    belief, likelihood = p, 0.0
    for row in x:
        belief = (belief @ moves) * row
        likelihood += np.log(belief.sum())
        belief = belief / belief.sum()
    return likelihood


def kalman(x, p, steps):
    mean, spread, total = p, np.eye(3), 0.0
    for t in range(len(x)):
        spread = spread + np.diag(p)
        gain = spread @ np.linalg.inv(spread + np.eye(3))
        miss = x[t] - mean
        total += miss @ np.linalg.solve(spread, miss) + np.linalg.slogdet(spread)[1]
        mean, spread = mean + gain @ miss, spread - gain @ spread
    return total


def fills_a_history(x, p, steps):
    u = np.zeros((len(x) + 1, 3))
    u[0] = p
    for t in range(len(x)):
        u[t + 1] = np.sin(u[t]) * x[t] + p
    return u


def writes_its_argument(x, p, steps):
    for t in range(1, len(x)):
        x[t] *= x[t - 1] * p
        x[0, 1] = np.cos(x[0, 1] + x[t, 0])
    return x


def stencil(x, p, steps):
    u = x.copy()
    for _ in range(steps):
        u[1:-1] += 0.1 * p * (u[2:] - 2 * u[1:-1] + u[:-2]) * u[1:-1]
        u[0] = u[1]
    return u


def swaps(x, p, steps):
    a, b = x[0], x[1]
    for _ in range(steps):
        a, b = b, np.tanh(a * p + b)
    return a


def table(x, p, steps):
    cost = np.zeros((len(x) + 1, len(x) + 1))
    for i in range(len(x)):
        for j in range(len(x)):
            cost[i + 1, j + 1] = x[i, 0] * x[j, 1] * p[0] + np.logaddexp(cost[i, j + 1], cost[i + 1, j] * 0.5)
    return cost[-1, -1]


def nested(x, p, steps):
    u = p
    for row in x:
        for _ in range(steps):
            u = np.sin(u * row) + p
        u = u * u
    return u


def triangular(x, p, steps):
    y = x[:, 0].copy()
    for i in range(len(x)):
        for j in range(i):
            y[i] -= 0.3 * x[j, 1] * p[0] * y[j]
    return y


def growing_slices(x, p, steps):
    y = np.zeros(len(x))
    for i in range(len(x)):
        y[i] = p[0] * x[i, 0] - 0.3 * (x[:i, 1] @ y[:i])
    return y


def branches(x, p, steps):
    if x[0, 0] > p[0]:
        return np.sin(x) * p
    x[1] = x[2] * p
    return x * x


def branches_in_a_loop(x, p, steps):
    out, level = np.zeros(len(x)), p[0]
    for t in range(1, len(x)):
        if x[t, 0] > 1:
            out[t] = np.sqrt(x[t, 0] - 1) * level + out[t - 1] ** 2
        elif x[t, 1] > 1:
            continue
        level = level * x[t, 2] + p[1]
    return out * level


def loop_in_a_branch(x, p, steps):
    u = p
    for row in x:
        if row[0] > 1:
            for _ in range(steps):
                u = np.cos(u) * row
        else:
            u = u + row
    return u


def converges(x, p, steps):
    u = x[0] * 9
    while np.abs(u * u - p).max() > 1e-2:
        u = 0.5 * (u + p / u)
    return u


def leaves_early(x, p, steps):
    total = p[0]
    for row in x:
        total = total + np.sin(total) * 0.1 + row @ p
        if total > 15:
            break
    return total * p


def while_in_a_loop(x, p, steps):
    u = p
    for row in x:
        u = u + row
        while u.sum() > 2:
            u = np.sin(u) * 0.7
    return u


def appends(x, p, steps):
    u, path = p, []
    for row in x:
        u = np.tanh(u * row)
        path.append(u * p)
    return np.array(path)


def gathers(x, p, steps):
    u = p.copy()
    for row in x:
        u[np.argmax(row)] *= row[np.argmin(u)]
    return u


def complex_values(x, p, steps):
    z = p + 1j * x[0]
    for _ in range(steps):
        z = np.exp(0.3j * z) * p
    return z


def descends(x, p, steps):
    def loss(w):
        u = w
        for row in x:
            u = np.sin(u * row)
        return np.sum(u * p)

    w = p
    for _ in range(steps):
        w = w - 0.1 * nf.grad(loss)(w)
    return w


PROGRAMS = {
    function.__name__: function
    for function in (
        runge_kutta,
        hidden_markov,
        kalman,
        fills_a_history,
        writes_its_argument,
        stencil,
        swaps,
        table,
        nested,
        triangular,
        growing_slices,
        branches,
        branches_in_a_loop,
        loop_in_a_branch,
        converges,
        leaves_early,
        while_in_a_loop,
        appends,
        gathers,
        complex_values,
        descends,
    )
}

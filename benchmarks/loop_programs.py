"""Programs with a time loop, as plain NumPy and Python, and what their peers need written differently.

A step takes the array module first, so that the plain loop and `lax.scan` run the same arithmetic.
"""

import numpy as np

STEPS = 10_000


def random(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape)


def ode_step(xp, state, observed, rates):
    """Fit the Lotka-Volterra equations to a trajectory, by RK4."""

    def slope(y):
        prey, predators = y[0], y[1]
        meetings = prey * predators
        return xp.array([rates[0] * prey - rates[1] * meetings, rates[2] * meetings - rates[3] * predators])

    (y, loss), h = state, 0.001
    k1 = slope(y)
    k2 = slope(y + h / 2 * k1)
    k3 = slope(y + h / 2 * k2)
    k4 = slope(y + h * k3)
    y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return y, loss + ((y - observed) ** 2).sum()


def ode(steps=STEPS):
    return np.array([1.5, 1.0, 1.0, 3.0]), (np.ones(2), np.float64(0)), random(steps, 2) + 2


def hmm_step(xp, state, symbol, model):
    """The forward pass of a hidden Markov model with 20 states, rescaled at each step."""
    (belief, likelihood), (transitions, emissions) = state, model
    belief = (belief @ transitions) * emissions[symbol]
    total = belief.sum()
    return belief / total, likelihood + xp.log(total)


def hmm(steps=STEPS):
    rng = np.random.default_rng(0)
    model = rng.dirichlet(np.ones(20), 20), rng.dirichlet(np.ones(12), 20).T.copy()
    return model, (np.full(20, 0.05), np.float64(0)), rng.integers(12, size=steps)


def kalman_step(xp, state, observed, model):
    """The likelihood of a linear Gaussian model with 4 states and 2 observations."""
    (mean, covariance, likelihood), (motion, sensor, drift, noise) = state, model
    mean, covariance = motion @ mean, motion @ covariance @ motion.T + drift
    error, spread = observed - sensor @ mean, sensor @ covariance @ sensor.T + noise
    precision = xp.linalg.inv(spread)
    gain = covariance @ sensor.T @ precision
    likelihood = likelihood - 0.5 * (error @ precision @ error + xp.log(xp.linalg.det(spread)))
    return mean + gain @ error, covariance - gain @ sensor @ covariance, likelihood


def kalman(steps=STEPS):
    model = 0.9 * np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4), 0.1 * np.eye(4), 0.5 * np.eye(2)
    return model, (np.zeros(4), np.eye(4), np.float64(0)), random(steps, 2)


def pde_step(xp, state, forcing, diffusivity):
    """Diffusion with a reaction, on a ring of 4,096 points."""
    u, loss = state
    u = u + diffusivity * (xp.roll(u, 1) - 2 * u + xp.roll(u, -1)) + 0.01 * u * (forcing - u * u)
    return u, loss + (u * u).mean()


def pde(steps=1000):
    return 0.2 + 0.02 * random(4096), (np.sin(np.arange(4096) / 100), np.float64(0)), random(steps) + 1


def in_a_loop(step):
    def loss(parameters, state, inputs):
        for t in range(len(inputs)):
            state = step(np, state, inputs[t], parameters)
        return state[-1]

    return loss


GRADIENTS = {
    "ODE": (ode_step, ode),
    "HMM": (hmm_step, hmm),
    "Kalman filter": (kalman_step, kalman),
    "PDE": (pde_step, pde),
}


def prefix_sums(x):
    x = x.copy()
    for i in range(1, len(x)):
        x[i] += x[i - 1]
    return x


def edit_distance(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), np.int64)
    table[0] = np.arange(len(b) + 1)
    table[:, 0] = np.arange(len(a) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            replaced = table[i - 1, j - 1] + (a[i - 1] != b[j - 1])
            table[i, j] = min(replaced, table[i - 1, j] + 1, table[i, j - 1] + 1)
    return table[-1, -1]


def gauss_seidel(u, sweeps):
    u = u.copy()
    for _ in range(sweeps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j + 1] + u[i, j - 1])
    return u


ELEMENTS = {
    "prefix sums": (prefix_sums, lambda: (random(100_000),)),
    "edit distance": (edit_distance, lambda: tuple(np.random.default_rng(0).integers(4, size=(2, 300)))),
    "Gauss-Seidel": (gauss_seidel, lambda: (random(200, 200), 20)),
}


def relax(u, tolerance):
    """Jacobi's method for Laplace's equation, until it converges."""
    u = u.copy()
    change = np.float64(np.inf)
    while change > tolerance:
        old = u.copy()
        u[1:-1, 1:-1] = 0.25 * (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2])
        change = np.abs(u - old).max()
    return u


def grid():
    u = np.zeros((41, 41))
    u[0] = 1
    return u, 1e-6

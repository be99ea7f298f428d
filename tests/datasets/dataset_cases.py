"""Functions of parameters and a dataset, and rows to run them on."""

import numpy as np


def make_rows(length, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "x": rng.normal(1, 2, length),
        "y": rng.uniform(0.5, 2, length),
        "f": rng.uniform(0.5, 2, length).astype(np.float32),
        "k": rng.integers(0, 3, length),
        "ok": rng.random(length) < 0.7,
        "z": rng.normal(size=length) + 1j * rng.normal(size=length),
        "v": rng.normal(size=(length, 3)),
        "m": rng.normal(size=(length, 4, 5)),
    }


PARAMETERS = np.array([0.3, 1.2, -0.7])
WEIGHTS = np.random.default_rng(1).normal(size=(20, 8)) / 4


def gaussian(p, d):
    return (0.5 * ((d["x"] - p[0]) / p[1]) ** 2 + np.log(p[1])).sum()


def likelihood(p, d):
    density = p[0] * np.exp(-p[1] * np.sqrt(d["y"])) + np.sin(d["x"]) ** 2 / (p[1] + d["y"])
    return -np.log(density).sum()


def coherent(p, d):
    amplitude = (p[0] + 1j * p[1]) * d["z"] + p[2] * np.exp(1j * d["x"]) / d["y"]
    return (np.abs(amplitude) ** 2).mean()


def stacked(p, d):
    waves = np.stack([np.ones_like(d["x"]), np.cos(d["x"]), d["z"]], axis=1)
    return np.log(np.abs(waves @ (p + 0.5j)) ** 2).sum()


def centred(p, d):
    x = d["x"] * p[0]
    standard = (x - x.mean()) / x.std()
    return np.tanh(standard * (d["y"] - d["y"].mean())).max(), (standard**4).mean()


def softmax(p, d):
    logits = d["v"] * p
    logs = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return -logs[np.arange(len(logs)), d["k"]].mean()


def network(p, d):
    flat = d["m"].reshape(len(d["m"]), -1)
    hidden = np.tanh(flat @ (WEIGHTS * p[1]))
    return hidden.T @ flat, hidden.mean(axis=0)


def written_columns(p, d):
    table = np.zeros((len(d["x"]), 3))
    table[:, 0] = d["x"] * p[0]
    table[:, 1:] += np.exp(d["v"][:, ::-2])
    z = d["z"] * p[1]
    z.imag[:] = table[:, 2]
    return table.sum(axis=0), z.sum()


def tallies(p, d):
    totals = np.ones(3)
    np.add.at(totals, d["k"], d["y"] * p[d["k"]])
    return totals, np.histogram(d["x"] * p[1], 12, weights=d["y"]), np.histogram(d["y"], 5, (0, 2))[0]


# Each can be streamed.
BY_ROWS = {function.__name__: function for function in (gaussian, likelihood, coherent, stacked, centred)}
BY_ROWS |= {function.__name__: function for function in (softmax, network, written_columns, tallies)}
BY_ROWS |= {
    "data_only": lambda p, d: (d["x"].sum(), d["k"].sum(), d["ok"].all(), d["v"].min(axis=0), d["f"].max()),
    "no_rows": lambda p, d: p * len(d["x"]),
    "rows_back": lambda p, d: (np.exp(d["y"]) * p[0], d["v"].T * p[:, None], d["k"], d["x"] > d["x"].mean()),
    "masked": lambda p, d: ((d["x"][d["ok"]] * p[0]).sum(), (d["y"] * p[1])[d["x"] > p[0]].mean()),
    "positions": lambda p, d: ((d["x"] * p[2]).argmax(), d["v"].argmin(axis=0), d["v"].argmax(axis=1).sum()),
    "regression": lambda p, d: (((d["v"] @ p - d["y"]) ** 2).sum(), d["v"].T @ (d["v"] @ p), d["x"] @ d["y"]),
    "trailing": lambda p, d: (
        np.exp(d["m"] * p[0]).sum(axis=(0, 2)),
        np.cumsum(d["v"] * p, axis=1).var(axis=0),
    ),
    "transposed": lambda p, d: np.exp(-((d["x"] - p[:, None]) ** 2)).sum(axis=0).prod() + d["m"].T.sum(2),
    "numbered": lambda p, d: (np.arange(len(d["x"])) * d["y"] * p[0]).sum(),
    "looked_up": lambda p, d: np.interp(d["x"], np.array([-1.0, 0, 3]), p).sum(),
    "picked_parts": lambda p, d: (d["v"] * (p[0] + 1j)).imag[:, [1, 0]].sum(0) + (p + 2j).imag[d["k"]].sum(),
    "sorted_within": lambda p, d: (np.sort(d["v"] * p, axis=1) ** 2).sum(axis=0),
    "taken_along": lambda p, d: np.take_along_axis(d["v"] * p, d["k"][:, None], axis=1).sum(),
}

# These need all the rows at once.
WHOLE = {
    "median": lambda p, d: (abs(d["x"] - np.median(d["x"])) * p[0]).sum(),
    "sorted": lambda p, d: np.sort(d["x"] * p[2])[:3],
    "running": lambda p, d: (np.cumsum(d["y"]) * d["x"] * p[0]).sum(),
    "neighbours": lambda p, d: (np.diff(d["x"] * p[0]) ** 2).sum(),
    "reversed": lambda p, d: (d["x"][::-1] * d["y"]).sum() * p[1],
    "picked": lambda p, d: d["x"][d["k"] % len(d["x"])].sum() + d["y"][np.arange(len(d["y"]))[::-1]] @ d["x"],
}

"""A small convolutional network, trained on scikit-learn's digits with `nf.nn` and `nf.value_and_grad`."""

import numpy as np
from sklearn.datasets import load_digits

import numfuse as nf
from numfuse import nn

EPOCHS, BATCH, RATE, MOMENTUM = 12, 64, 0.05, 0.9

rng = np.random.default_rng(0)
digits = load_digits()
order = rng.permutation(len(digits.target))
images, labels = (digits.images[order, None] / 16).astype(np.float32), digits.target[order]
train, test = slice(0, 21 * BATCH), slice(21 * BATCH, None)


def initial(*shape):
    return rng.normal(0, (2 / np.prod(shape[1:])) ** 0.5, shape).astype(np.float32)


params = {"conv1": initial(16, 1, 3, 3), "conv2": initial(32, 16, 3, 3), "dense": initial(10, 128)}
running = {}
for layer, channels in (("1", 16), ("2", 32)):
    params["scale" + layer], params["shift" + layer] = np.ones(channels, "f4"), np.zeros(channels, "f4")
    running[layer] = (np.zeros(channels, "f4"), np.ones(channels, "f4"))
velocity = {name: np.zeros_like(value) for name, value in params.items()}


def network(params, x, training):
    for layer in ("1", "2"):
        x = nn.conv2d(x, params["conv" + layer], padding=1)
        scale, shift = params["scale" + layer], params["shift" + layer]
        x = nn.batch_norm(x, scale, shift, *running[layer], training=training, activation="relu")
        x = nn.max_pool(x, 2)
    return x.reshape(len(x), -1) @ params["dense"].T


def loss(params, x, labels):
    return nn.cross_entropy(network(params, x, training=True), labels)


@nf.jit
def step(x, labels):
    value, gradients = nf.value_and_grad(loss)(params, x, labels)
    for name in params:
        velocity[name][...] = MOMENTUM * velocity[name] + gradients[name]
        params[name][...] -= RATE * velocity[name]
    return value


for epoch in range(EPOCHS):
    batches = rng.permutation(train.stop).reshape(-1, BATCH)
    print(f"epoch {epoch}: loss {np.mean([step(images[batch], labels[batch]) for batch in batches]):.4f}")

accuracy = np.mean(network(params, images[test], training=False).argmax(1) == labels[test])
print(f"accuracy on {len(labels[test])} held-out digits: {accuracy:.1%}")
assert accuracy >= 0.97

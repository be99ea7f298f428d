"""Arguments for the cases in `rule_cases`: each name stands for an array, in a variant's dtype and layout."""

import zlib
from typing import NamedTuple

import numpy as np

DTYPES = {
    "b": ["?"],
    "i": ["i1", "i2", "i4", "i8"],
    "u": ["u1", "u2", "u4", "u8"],
    "f": ["f4", "f8"],
    "e": ["f2"],
    "c": ["c8", "c16"],
}
LAYOUTS = ["C", "F", "rolled", "strided", "reversed", "unaligned"]
FENCE = 128  # bytes on each side of a "fenced" array, which show a stray write


def laid_out(values, layout):
    """An array equal to `values` that lies otherwise in memory."""
    if layout == "fenced":
        memory = np.full(values.nbytes + 2 * FENCE, 0x5A, np.uint8)
        result = memory[FENCE:-FENCE].view(values.dtype).reshape(values.shape)
        result[...] = values
        return result
    if layout in ("C", "F") or not values.ndim:
        return np.array(values, order="F" if layout == "F" else "C")
    if layout == "swapped":
        return values.astype(values.dtype.newbyteorder())
    if layout == "rolled":
        result = np.moveaxis(np.zeros(values.shape[1:] + values.shape[:1], values.dtype), -1, 0)
    elif layout == "strided":
        result = np.zeros([2 * n + 1 for n in values.shape], values.dtype)[(np.s_[1::2],) * values.ndim]
    elif layout == "reversed":
        result = np.flip(np.zeros_like(values))
    else:
        result = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    result[...] = values
    return result


class Variant(NamedTuple):
    dtypes: tuple = ("f8", "f8")  # of a, t, v, q, s, z and of b, w
    layouts: tuple = ("C", "C")
    sizes: tuple = (4, 6, 19)
    specials: bool = False  # whether floats include NaN and infinities

    def arguments(self, names):
        return [self._argument(name) for name in names]

    def _argument(self, name):
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        _, rows, columns = self.sizes
        second = name in ("b", "w")
        dtype, layout = np.dtype(self.dtypes[second]), self.layouts[second]
        matrix, vector = (rows, columns), (columns,)
        match name:
            case "n":
                return columns
            case "k":
                return rows // 2
            case "x":
                return 0.5 * rows
            case "m" | "c" | "r":  # masks of the matrix, its columns and its rows
                return laid_out(rng.random({"m": matrix, "c": vector, "r": (rows,)}[name]) < 0.6, layout)
            case "i" | "j":  # indices of columns and of rows
                extent = max(columns if name == "i" else rows, 1)
                return laid_out(rng.integers(-extent, extent, vector), layout)
            case "ordered":
                return laid_out(np.arange(0, 2 * rows, 2).astype(dtype), layout)
            case "q":  # symmetric and positive definite
                root = rng.integers(0, 2, (rows, rows))
                return laid_out((root @ root.T + 3 * np.eye(rows)).astype(dtype), layout)
        shapes = {"a": matrix, "b": matrix, "v": vector, "w": vector, "t": self.sizes, "s": (), "z": ()}
        values = self._values(rng, shapes[name], dtype)
        return values[()] if name == "s" else laid_out(values, layout)

    def _values(self, rng, shape, dtype):
        """Small multiples of a half, whose sums are exact in any order."""
        if dtype.kind == "b":
            return np.asarray(rng.random(shape) < 0.6)
        values = rng.integers(0 if dtype.kind == "u" else -4, 6, shape)
        if dtype.kind not in "iu":
            values = values / 2
        if dtype.kind == "c":
            values = values + 1j * rng.integers(1, 4, shape)
        if dtype.kind == "f" and self.specials and shape:
            special = rng.choice([np.nan, np.nan, np.inf, -np.inf], shape)
            values = np.where(rng.random(shape) < 0.1, special, values)
        return np.asarray(values).astype(dtype)


LARGE = Variant(sizes=(2, 250, 200))  # worth recording


def draw_variant(rng, kinds, edge=False):
    """A variant in dtypes of `kinds`. One at the `edge` is empty, tiny or byte-swapped."""
    first, second = (str(rng.choice(DTYPES[rng.choice(list(kinds))])) for _ in range(2))
    layouts = [str(layout) for layout in rng.choice(LAYOUTS, 2)]
    sizes = [int(rng.integers(2, 5)), int(rng.integers(4, 8)), int(rng.choice([8, 15, 16, 17, 33]))]
    if edge and rng.random() < 0.25:
        layouts[rng.integers(2)] = "swapped"
    elif edge:
        for axis in rng.choice(3, 2):
            sizes[axis] = int(rng.integers(2))
    dtypes = (first, second if rng.random() < 0.5 else first)
    # Whether a complex product with an infinity is NaN depends on how it is summed.
    specials = rng.random() < 0.3 and not any(dtype in DTYPES["c"] for dtype in dtypes)
    return Variant(dtypes, tuple(layouts), tuple(sizes), specials)

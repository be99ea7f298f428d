"""The picture that a notebook shows for `explain`."""

import itertools
from xml.etree import ElementTree

import numpy as np
from oracle import jit

import numfuse as nf

SVG = "{http://www.w3.org/2000/svg}"


def page(report):
    return ElementTree.fromstring(f"<body>{report._repr_html_()}</body>")


def texts(element):
    return [text.text for text in element.iter(f"{SVG}text")]


def spectrum(x):
    centred = x - x.mean()
    power = np.abs(np.fft.rfft(centred)) ** 2
    return power / power.sum(), centred[:3] < 1  # </text><script>alert(1)</script> & more


def test_each_kernel_is_a_box_with_its_lines_and_bytes(device):
    report = nf.explain(jit(spectrum, device), np.ones(100_000))
    shown = texts(page(report))
    for number in range(len(report.kernels)):
        assert any(text.startswith(f"kernel {number}: ") and " moved" in text for text in shown)
    assert {"rfft, in NumPy", "float64[100000]", "float64[50001]", "bool[3]"} <= set(shown)
    assert any(text.endswith("centred = x - x.mean()") for text in shown)


def test_source_text_stays_text():
    drawn = page(nf.explain(spectrum, np.ones(100)))
    assert not [element for element in drawn.iter() if "script" in element.tag]
    assert "</text><script>alert(1)</script> & more" in "".join(drawn.itertext())


def test_boxes_stay_inside_the_picture_and_apart():
    def many(*columns):
        return [np.sort(column * 2) + sum(columns) for column in columns]

    picture = next(page(nf.explain(many, *np.ones((9, 50)))).iter(f"{SVG}svg"))
    boxes = [[float(box.get(k)) for k in ("x", "y", "width", "height")] for box in picture.iter(f"{SVG}rect")]
    width, height = float(picture.get("width")), float(picture.get("height"))
    assert all(x + w <= width and y + h <= height for x, y, w, h in boxes)
    for (x, y, w, h), (u, v, s, t) in itertools.combinations(boxes, 2):
        assert x + w <= u or u + s <= x or y + h <= v or v + t <= y


def test_breaks_are_named_even_where_nothing_is_compiled():
    drawn = page(nf.explain(lambda x: np.unique(x), np.ones(3)))
    assert "numpy.unique" in "".join(drawn.itertext()) and not texts(drawn)

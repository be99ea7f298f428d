"""An operator between a container and a number gives what Python and NumPy make of the pair."""

import collections
import operator

import numpy as np
import pytest
from oracle import assert_same, outcome

import numfuse as nf

CONTAINERS = [[1.0, 2.0], [1, 2], [], (1, 2.5), range(3), [[1, 2], [2, 2]], ["a"], [None, 2], "a", b"a"]
CONTAINERS += [collections.deque([1.0, 2.0]), {2: 1}, {2}]
NUMBERS = [np.float64(2), np.int8(2), np.True_, 2.0]
NAMES = ["eq", "ne", "lt", "add", "sub", "mul", "truediv", "mod", "pow", "contains"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("container", CONTAINERS, ids=repr)
def test_either_way_round(container, name):
    function = getattr(operator, name)
    sign = {"eq": "==", "ne": "!=", "lt": "<", "add": "+", "sub": "-", "mul": "*", "truediv": "/"}
    sign = (sign | {"mod": "%", "pow": "**", "contains": "in"})[name]
    for plain in (eval(f"lambda a, b: a {sign} b"), lambda a, b: function(a, b)):
        jitted = nf.jit(plain)
        for number in NUMBERS:
            for args in ((container, number), (number, container)):
                assert_same(outcome(jitted, args), outcome(plain, args))


def test_a_list_of_labels_selects_rows():
    def means(points, labels, classes):
        return [points[labels == each].mean() for each in classes]

    args = np.arange(6.0) ** 2, [0, 1, 0, 2, 1, 0], list(np.arange(3))
    assert_same(nf.jit(means)(*args), means(*args), ulps=2)


def test_a_list_less_its_maximum_is_compiled():
    def log_sum_exp(terms):
        top = np.max(terms)
        return top + np.log(np.exp(terms - top).sum())

    jitted = nf.jit(log_sum_exp, strict=True)
    for terms in ([1.0, 3.0, 2.0], [-800.0, -801.0, -799.5]):
        assert_same(jitted(terms), log_sum_exp(terms), ulps=4)


def test_a_list_that_a_loop_has_made_is_compared_item_by_item():
    def matches(x):
        kept, count = [], 0
        for each in x:
            if each > 0:
                kept.append(each)
            count += np.sum(kept == each)
        return count

    x = np.arange(200.0) % 7 - 2
    assert_same(nf.jit(matches)(x), matches(x))


def containers():
    return [
        [],
        [1.0, 2.0],
        [[1, 2]],
        (1.0, 2.0),
        collections.deque([1.0, 2.0]),
        collections.deque(),
        {},
        {2: 1},
    ]


@pytest.mark.parametrize(
    "plain",
    [bool, str, repr, ascii, format, max, any, sorted, operator.truth, operator.not_],
    ids=lambda each: each.__name__,
)
def test_a_builtin_is_given_the_container_itself(plain):
    jitted = nf.jit(lambda items: plain(items))
    for container in containers():
        assert_same(outcome(jitted, (container,)), outcome(plain, (container,)))


@pytest.mark.parametrize(
    "text", ["a == b", "a <= b", "a + b", "[a].count(b)", "a in [b]", "iadd(a, b)", "imul(a, b)", "ior(a, b)"]
)
def test_two_containers_keep_their_types(text):
    plain = eval(f"lambda a, b: ({text}, a)", vars(operator))

    def result(function, one, other):
        others = [*containers(), np.array([2, 1]), np.array(2.0), np.int64(1)]
        try:
            return repr(function(containers()[one], others[other]))
        except (TypeError, ValueError) as error:
            return type(error)

    for one in (1, 2, 4, 7):
        jitted = nf.jit(plain)
        for other in range(len(containers()) + 3):
            assert result(jitted, one, other) == result(plain, one, other)


@pytest.mark.parametrize(
    "text",
    [
        "kept == 0",
        "kept != ()",
        "kept in (None, 1)",
        "kept + x[:1]",
        "kept == x[:1]",
        "()",
        "[]",
        "{}",
        "'a'",
        "np.array(each)",
    ],
)
@pytest.mark.parametrize("condition", ["True", "kept"])
def test_a_loop_appends_what_python_does(text, condition):
    names = {"np": np}
    exec(
        "def plain(x):\n"
        "    kept, out = [], []\n"
        "    for each in x:\n"
        "        if each > 0: kept.append(each)\n"
        f"        if {condition}: out.append({text})\n"
        "    return out\n",
        names,
    )
    x = np.arange(14.0) % 5 - 2
    assert_same(nf.jit(names["plain"])(x), names["plain"](x))

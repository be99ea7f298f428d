"""No object is replaced by a copy, and no lazy array is seen, whichever way the call runs."""

import collections
import contextlib
import copy
import functools
import heapq
import itertools
import operator
import random
import threading

import numpy as np
import pytest
from oracle import assert_same

import numfuse as nf

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def fresh_state():
    return {"order": [0, 1, 2, 3], "log": [], "nested": {"inner": [1]}}


@contextlib.contextmanager
def logged(log):
    yield
    log.append("done")


@case
def shuffles(x, state):
    order, batches = list(range(5)), [x * k for k in range(40)]
    np.random.default_rng(0).shuffle(order)
    np.random.default_rng(0).shuffle(state["order"])
    random.Random(0).shuffle(batches)
    return x[order], batches[0]


@case
def heaps(x, state):
    heap = []
    for k in range(3):
        heapq.heappush(heap, (float(-x[k]), k))
        heapq.heappush(state["order"], -k)
    return heap


@case
def library_keeps_a_list(x, state):
    log, y = [], x * 2
    with logged(log), logged(state["log"]):
        y = y + 1
    chain = collections.ChainMap(state)
    chain["new"] = y
    return log, chain.maps[0] is state


@case
def operator_module(x, state):
    local = [x * 2]
    operator.setitem(state, "y", x + 1)
    operator.iadd(state["log"], [1])
    operator.iadd(local, [2])
    operator.delitem(state["order"], 0)
    return local, operator.getitem(state, "nested") is state["nested"]


@case
def item_through_operator(x, state):
    return operator.getitem(state, "log") is state["log"], operator.or_(state, {})["log"] is state["log"]


@case
def union_is_shallow(x, state):
    ({} | state)["log"].append(1)
    (state | state)["nested"]["inner"].append(2)
    return x * 2


@case
def concatenation_is_shallow(x, state):
    return (state | state)["log"] is state["log"], ([state] + state["order"])[0] is state


@case
def local_list_grows_in_place(x, state):
    mine = alias = [x * 2]
    mine += state["order"]
    mine *= state["order"][2]
    return alias


@case
def unbound_methods(x, state):
    list.append(state["log"], x * 2)
    dict.__setitem__(state, "y", x * 3)
    state["order"].__init__([7])


@case
def list_takes_a_generator(x, state):
    state["log"] += (x * k for k in range(2))


@case
def update_from_zip(x, state):
    state.update(zip("ab", (x * 2, x * 3)))
    state["log"].extend(map(np.negative, [x * 4]))
    state["log"].extend(enumerate(reversed([x * 5, x * 6])))


@case
def iterators_reach_unknown_code(x, state):
    rows, terms = (x * 2).reshape(2, -1), [x * 3, x * 4]
    sources = iter(terms), iter(rows), reversed(rows), filter(len, terms), itertools.chain(terms)
    sources += (iter({"a": x * 5}.values()), itertools.tee(x * k for k in range(2))[0])
    kinds = [[type(item) for item in copy.copy(list(collections.deque(each)))] for each in sources]
    state["log"].append(collections.deque(zip(terms, rows)))
    return kinds, state["log"].pop()[0]


@case
def iterators_are_returned(x, state):
    state["log"].append(zip([x * 2], map(abs, [x * 3]), (x * 4).reshape(1, -1)))
    return next(state["log"].pop())


@case
def bound_methods(x, state):
    y, table = x * 2, {0: (x * 3).max(), 1: (x * 2).max()}
    state["log"].append(collections.deque(map(table.get, range(2))).pop())
    return heapq.nlargest(2, range(5), key=y.__getitem__), heapq.nsmallest(1, [0, 1], key=table.get)


@case
def keys_and_sets(x, state):
    top = (x * 2).max()
    state["keys"] = {top: 1}, {top}, frozenset([top])
    return [type(next(iter(each))) for each in state.pop("keys")], [*{top: 1}]


@case
def closure_leaves_before_it_is_filled(x, state):
    y = None
    queue = collections.deque([lambda: y])
    y = x * 2
    return collections.deque(map(operator.call, queue)).pop(), functools.partial(max, y[0])(1.0)


@case
def cycles(x, state):
    state["nested"]["parent"] = state
    loop = [x * 2]
    loop.append(loop)
    copied = copy.copy(loop)
    del state["nested"]["parent"]
    return copied[1] is loop, copied[0]


@pytest.fixture(params=[50, 50_000])
def x(request):
    return np.arange(request.param) / 4


@pytest.mark.parametrize("name", CASES)
def test_under_jit(name, x):
    jitted = nf.jit(CASES[name])
    for _ in range(3):
        ours, theirs = fresh_state(), fresh_state()
        assert_same((jitted(x, ours), ours), (CASES[name](x, theirs), theirs))


@pytest.mark.parametrize("name", CASES)
def test_under_grad(name, x):
    def loss(weight, state):
        return weight * weight, CASES[name](x, state)

    for _ in range(2):
        ours, theirs = fresh_state(), fresh_state()
        assert_same(
            (nf.grad(loss, has_aux=True)(3.0, ours), ours), ((np.float64(6), loss(3.0, theirs)[1]), theirs)
        )


def test_the_auxiliary_result_is_the_callers_own():
    state = fresh_state()
    assert nf.grad(lambda w, state: (w * w, state), has_aux=True)(3.0, state)[1] is state


def test_a_container_of_device_arrays_gets_its_changes(device):
    def step(state):
        state["u"] = state["u"] * 2
        state["log"].append(state["u"] + 1)
        return state

    for manager in (np.errstate(), np.errstate(divide="raise")):
        state = {
            "u": nf.asarray(np.ones(4, np.float32), device=device),
            "log": [nf.asarray([0], device=device)],
        }
        with manager:
            assert nf.jit(step)(state) is state
        assert [np.asarray(each).tolist() for each in (state["u"], state["log"][1])] == [[2] * 4, [3] * 4]


def test_a_container_of_tensors_gets_its_changes():
    torch = pytest.importorskip("torch")

    def step(state):
        state["u"] = state["u"] * 2
        return state

    kept = np.ones(2)
    state = {"u": torch.ones(2), "kept": kept}
    assert nf.jit(step)(state) is state
    assert state["u"].tolist() == [2, 2] and type(state["u"]) is torch.Tensor and state["kept"] is kept


NAN = float("nan")


@pytest.mark.parametrize(
    "question",
    [
        lambda v: v is np.nan,
        lambda v: v is not np.inf,
        lambda v: v is NAN,
        lambda v: v in [np.nan],
        lambda v: v in (1.0, NAN),
        lambda v: [v] == [np.nan],
        lambda v: [np.nan, 1.0].count(v),
        lambda v: v == v,
        lambda v: (np.ones(3) * v > 0).any() is np.True_,
    ],
)
def test_the_identity_of_numbers(question):
    values = [1.0, np.nan, float("nan"), NAN, np.inf, float("inf")]
    for order in (values, values[::-1], values[1:] + values[:1]):
        jitted = nf.jit(question)
        assert list(map(jitted, order)) == list(map(question, order))


def test_closures_share_their_variables():
    def make():
        training = False

        def layer(x):
            return x * (0.5 if training else 1.0)

        def train(x):
            def switch(state):
                nonlocal training
                training = state

            switch(True)
            result = layer(x)
            switch(False)
            return result

        return train

    assert_same(nf.jit(make())(np.ones(2)), np.full(2, 0.5))


class Node:
    def __init__(self, value):
        self.value, self.me = value, self


def test_cyclic_arguments_and_results(x):
    tree = {"w": 2.0, "children": []}
    tree["children"].append({"parent": tree})
    assert_same(nf.jit(lambda x, t: x * t["children"][0]["parent"]["w"])(x, tree), x * 2)
    assert nf.explain(lambda x, t: print(end="") or x * t["w"], x, tree).mode != "replay"
    node = nf.jit(lambda x: Node(x * 2))(x)
    assert node.me is node
    assert_same(node.value, x * 2)


def test_very_deep_arguments_and_results():
    chain = None
    for k in range(50_000):
        chain = (k, chain)
    result = nf.jit(lambda x, chain: (x * chain[0], chain))(np.ones(50_000), chain)
    assert result[1] is chain
    assert result[0][0] == 49_999


def test_an_object_that_numpy_makes_is_new_on_each_call():
    for function in (
        lambda: np.poly1d([1.0, 2.0]),
        lambda: np.zeros((), "f8,i8")[()],
        lambda: np.rec.array([(1, 2)]),
    ):
        jitted = nf.jit(function)
        assert jitted() is not jitted()


def refills(buffer):
    for k in (1, 2):
        buffer[:] = k
        yield k


class Refilling:
    def __init__(self, buffer):
        self.buffer = buffer

    def __bool__(self):
        self.buffer[:] = 1
        return True

    def __repr__(self):
        return str(bool(self))

    def __iter__(self):
        return refills(self.buffer)

    def __delitem__(self, key):
        bool(self)

    def __lt__(self, other):
        return bool(self)

    def keys(self):
        return [] if self else None


def unpack(source):
    _, _ = source


def delete(source):
    del source[0]


@pytest.mark.parametrize(
    "use",
    [
        unpack,
        delete,
        lambda source: 1 if source else 2,
        lambda source: not source,
        lambda source: source and 1,
        lambda source: f"{source}",
        lambda source: [*source],
        lambda source: max(*source),
        lambda source: {**source},
        lambda source: sorted([source, source]),
        lambda source: str([source]),
    ],
)
def test_pending_work_reads_a_buffer_before_an_implicit_call_changes_it(use):
    def f(buffer, source):
        before = buffer + 1
        use(source)
        return before

    buffer = np.zeros(40_000)
    assert_same(nf.jit(f)(buffer, Refilling(buffer)), np.ones(40_000))


def test_pending_work_reads_a_buffer_before_another_thread_is_told_to_change_it():
    buffer, turn = np.zeros(40_000), {"whose": "ours"}

    def refill():
        while turn["whose"] == "ours":
            pass
        buffer[:] = 5
        turn["whose"] = "ours"

    def f():
        before = buffer + 1
        turn["whose"] = "theirs"
        while turn["whose"] == "theirs":
            pass
        return before

    threading.Thread(target=refill, daemon=True).start()
    assert_same(nf.jit(f)(), np.ones(40_000))

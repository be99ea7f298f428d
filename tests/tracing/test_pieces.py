"""Around unknown code, pieces are compiled, and the program cannot tell."""

import copy
import types

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
from broken_programs import PROGRAMS, smooth
from oracle import assert_same, check, outcome
from tqdm import tqdm

import numfuse as nf
from numfuse.tracing.tracer import Tracer


def run(function, capsys):
    u, notes = np.arange(32.0) % 7, []
    result = outcome(function, (u, Unknown(notes)))
    return result, u, notes, capsys.readouterr().out


class Unknown:
    """No trace can look into an object that has this method."""

    def __getattribute__(self, name):
        return object.__getattribute__(self, name)

    def __init__(self, notes):
        self.notes = notes

    def __call__(self, *values):
        self.notes.append(copy.deepcopy(values))


@pytest.mark.parametrize("name", PROGRAMS)
def test_as_without_jit(name, capsys, eager_pieces):
    jitted, expected = nf.jit(PROGRAMS[name]), run(PROGRAMS[name], capsys)
    for _ in range(2):
        assert_same(run(jitted, capsys), expected)
    assert eager_pieces.runs


def progress_line(u, steps):
    for step in range(steps):
        u = np.tanh(smooth(u))
        if step % 100 == 0:
            print(step, u.max())
    return u


def progress_line_with_two_buffers(u, steps, v=np.ones(500)):  # noqa: B008
    for step in range(steps):
        v[:], (u, v) = np.tanh(smooth(u)), (v, u)
        if step % 100 == 0:
            print(step, u.max())
    return u


def progress_line_over_an_array(u, steps):
    for step, t in enumerate(np.linspace(0, 1, steps)):
        u = np.tanh(smooth(u)) + t
        if step % 100 == 0:
            print(step, u.max())
    return u


@pytest.mark.parametrize(
    "program", [progress_line, progress_line_with_two_buffers, progress_line_over_an_array]
)
def test_a_loop_runs_natively_between_progress_lines(program, capsys):
    report = nf.explain(program, np.ones(500), 1000)
    first = program.__code__.co_firstlineno
    assert report.mode == "pieces"
    assert [(each.line - first, each.reason) for each in report.breaks] == [(4, "it calls print")]
    assert (report.regions[0].kind, report.regions[0].source.line - first) == ("loop", 1)
    assert len(capsys.readouterr().out.splitlines()) == 10


def test_a_nest_of_loops_after_a_break_is_one_piece():
    def main(grid):
        print(end="")
        for i in range(1, len(grid)):
            for j in range(1, len(grid)):
                grid[i, j] += grid[i - 1, j - 1]

    report = nf.explain(main, np.ones((300, 300)))
    assert (len(report.breaks), [kernel.runs for kernel in report.kernels]) == (1, [1])


def root(x):
    guess, rounds = 1.0, 0
    while abs(guess * guess - x) > 1e-9:
        guess, rounds = (guess + x / guess) / 2, rounds + 1
        if rounds > 20:
            print("Warning: no convergence")
            break
    return guess


def roots(x):
    for k in range(len(x)):
        x[k] = root(x[k])


def test_a_helper_that_seldom_reports_a_failure_is_no_break(capsys):
    jitted, x = nf.jit(roots), np.arange(1.0, 2000)
    assert nf.explain(jitted, x).mode == "replay"
    x[[5, 1500]] = -3
    ours, theirs = x.copy(), x.copy()
    jitted(ours)
    assert capsys.readouterr().out == "Warning: no convergence\n" * 2
    roots(theirs)
    assert_same(ours, theirs)


def test_a_list_of_indices_may_change_and_grow():
    def springs(x, ends):
        force = np.zeros_like(x)
        np.add.at(force[:, 0], ends, x[ends, 1])
        return force

    jitted, x = nf.jit(springs), np.arange(200.0).reshape(100, 2)
    for count in (20, 30, 45):
        ends = [k * count % 100 - 3 for k in range(count)]
        assert_same(jitted(x, ends), springs(x, ends))
    assert jitted.cache_info().traces == 1


def test_later_calls_trace_nothing_and_give_the_same_bits():
    jitted, u = nf.jit(progress_line), np.linspace(0, 1, 500)
    first = jitted(u, 1000)
    jitted(u[:100], 3)
    jitted(u, 700)
    before = jitted.cache_info()
    assert_same(jitted(u, 1000), first)
    assert jitted.cache_info() == before


def test_a_callback_is_compiled_at_any_size():
    def pull(t, x):
        return np.sin(x[None, :] - x[:, None]).mean(axis=1)

    def main():
        return scipy.integrate.solve_ivp(pull, (0, 20), np.linspace(0, 6, 100), rtol=1e-9, atol=1e-9).y[:, -1]

    (kernel, *_) = nf.explain(main).kernels
    assert kernel.lines[0].line == pull.__code__.co_firstlineno + 1
    assert kernel.runs > 100
    assert_same(nf.jit(main)(), main(), atol=1e-7)


def test_set_up_code_is_not_compiled():
    def main():
        x = np.exp(np.linspace(0, 1, 1000))
        print(x[0])
        return np.sin(x).sum()

    assert (nf.explain(main).mode, nf.explain(main).kernels) == ("numpy", [])


def test_a_piece_inside_try_can_be_interrupted(eager_pieces, monkeypatch):
    def main(u):
        try:
            print(end="")
            return u * 2 + 1
        except KeyboardInterrupt:
            return "interrupted"

    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr("numfuse.tracing.pieces.piece.Piece.run", interrupt)
    assert nf.jit(lambda u: main(u))(np.ones(3)) == "interrupted"


@pytest.mark.parametrize("repeats", [1, 60])
def test_a_loop_is_compiled_after_a_first_round_that_differs_and_prints(repeats):
    def main():
        u, level = np.linspace(0, 1, 500), 0
        for step in range(400):
            for each in [0.5] * repeats:
                u = smooth(u) * each + level
            level = u[step]
            if step % 100 == 0:
                print(end="")
        return u

    assert "loop" in [region.kind for region in nf.explain(main).regions]
    assert_same(nf.jit(main)(), main())


def test_a_round_that_first_fills_the_state_is_not_compiled(eager_pieces):
    def main(u, state):
        for _ in range(20):
            if state.mean is None:
                state.mean = np.zeros_like(u)
            state.mean = 0.9 * state.mean + u * u
            u = u - 0.01 * state.mean
            print(end="")
        return u

    def runs(mean):
        before, u = eager_pieces.runs, np.linspace(0, 1, 500)
        assert_same(*(f(u, types.SimpleNamespace(mean=mean)) for f in (nf.jit(main), main)))
        return eager_pieces.runs - before

    assert runs(None) == runs(np.zeros(500)) - 1


def count_operations(monkeypatch):
    """The list grows by one for each `np.tanh` that is traced."""
    seen, enter = [], Tracer.enter

    def counted(self, function, *rest):
        seen.extend([function] * (function is np.tanh))
        return enter(self, function, *rest)

    monkeypatch.setattr(Tracer, "enter", counted)
    return seen


def test_a_long_unrolled_loop_ends_its_trace_after_a_few_rounds(monkeypatch):
    def main(u, labels):
        for label in labels:
            u = np.tanh(smooth(u)) * len(label)
        return u

    seen, args = count_operations(monkeypatch), (np.arange(5.0), ("a", "bc") * 2000)
    assert_same(nf.jit(main)(*args), main(*args), ulps=8)
    assert 0 < len(seen) < 20


def test_helpers_are_not_traced_again_to_where_their_caller_has_failed(monkeypatch):
    def inner(u):
        return scipy.linalg.eig(np.tanh(u))[0].real

    def middle(u):
        return inner(u)

    def outer(u):
        return middle(u)

    def main(u):
        print(end="")
        return outer(u)

    seen, u = count_operations(monkeypatch), np.eye(3)
    assert_same(nf.jit(main)(u), main(u))
    assert len(seen) <= 2


def test_a_failure_of_the_whole_call_is_not_traced_again_by_each_caller(monkeypatch):
    def work(u):
        for _ in "a long trace" * 8:
            u = smooth(u)
        return np.full(3, float(str(np.tanh(u)[0])[:5]))

    def outer(u):
        return work(u)

    def main(u):
        return outer(u)

    seen = count_operations(monkeypatch)
    assert_same(nf.jit(main)(np.ones(3)), main(np.ones(3)))
    assert len(seen) == 1


def test_a_time_that_starts_as_an_int_is_compiled_for_once(capsys):
    def main(u, t):
        while t < 50:
            u, t = np.tanh(smooth(u)) + t, t + 0.1 / (1 + u.min() ** 2 / 1e4)
            if t % 10 < 0.1:
                print(end="")
        return u

    loops = [len(nf.explain(main, np.ones(500), t).regions) for t in (0, np.float64(0))]
    assert loops[0] == loops[1] > 0


def with_a_bar(u, steps, stop, **options):
    bar = tqdm(range(3, steps, 2), **options)
    for count, t in enumerate(bar):
        u = np.tanh(smooth(u)) + t * 1e-4 + count
        if t > stop:
            break
    return u, t, bar


@pytest.mark.parametrize("options", [{"disable": True}, {"mininterval": 0}])
@pytest.mark.parametrize("stop", [777, 10**6])
def test_a_loop_with_a_progress_bar_runs_natively(options, stop, eager_pieces, capsys):
    *ours, bar = nf.jit(with_a_bar)(np.ones(500), 3000, stop, **options)
    *theirs, expected = with_a_bar(np.ones(500), 3000, stop, **options)
    assert_same(ours, theirs, ulps=64)
    assert bar.n == expected.n
    assert 0 < eager_pieces.runs < 30


def test_an_array_that_grows_is_left_out_of_the_pieces():
    def main(u):
        means = np.array([])
        for _ in range(300):
            u = np.tanh(smooth(u))
            means = np.append(means, u[:9].max())
        return means

    report = nf.explain(main, np.ones(5000))
    assert report.mode == "pieces"
    assert "it makes means longer each time" in [each.reason for each in report.breaks]
    assert_same(nf.jit(main)(np.ones(5000)), main(np.ones(5000)), ulps=64)


def test_each_trial_of_a_sweep_is_the_same_piece():
    def main(u):
        curves = []
        for trial in range(20):
            v, curve = u + trial, []
            for _ in range(500):
                v = np.tanh(smooth(v))
                curve.append(v[0])
            curves.append(curve)
        return np.array(curves)

    report = nf.explain(main, np.ones(50))
    assert [each.kind for each in report.regions].count("loop") in (1, 2)
    assert_same(nf.jit(main)(np.ones(50)), main(np.ones(50)), ulps=64)


def test_a_short_loop_around_long_ones_is_rolled():
    def main(grid):
        totals = np.zeros(5)
        for k in range(5):
            for _ in range(20):
                for i in range(1, len(grid) - 1):
                    for j in range(1, len(grid) - 1):
                        around = grid[i - 1, j] + grid[i + 1, j] + grid[i, j - 1] + grid[i, j + 1]
                        grid[i, j] = around / 4 if around > k else grid[i, j] / 2 + around
            totals[k] = grid.max()
        return totals

    report = nf.explain(main, np.eye(12))
    assert report.mode == "replay"
    assert [each.kind for each in report.regions].count("loop") == 4
    assert_same(nf.jit(main)(np.eye(12)), main(np.eye(12)))


def test_a_list_of_indices_that_grows_is_one_trace():
    embed = nf.jit(lambda table, tokens: table[tokens] + table[range(len(tokens))], strict=True)
    table = np.arange(90.0).reshape(30, 3)
    for length in range(6, 25):
        tokens = [k * 7 % 30 - 3 for k in range(length)]
        assert_same(embed(table, tokens), table[tokens] + table[:length])
    assert embed.cache_info().traces <= 2


@pytest.mark.parametrize("limit", [0, 277, 299, 300])
def test_an_iterator_in_a_variable_is_advanced_up_to_a_break(limit, eager_pieces):
    def main(u):
        steps = iter(range(300))
        print(end="")
        for t in steps:
            u = np.tanh(smooth(u))
            if t == limit:
                u = u + 1
                break
            if u[0] > 9:
                return None
        return list(steps)

    assert nf.jit(main)(np.ones(50)) == main(np.ones(50))
    assert eager_pieces.runs


def test_a_piece_with_many_guards_that_fails_after_it_has_made_an_array_of_a_list(eager_pieces):
    def digits(tables, tokens):
        print(end="")
        return len(str(sum(tables)[tokens].sum()))

    tables, tokens = [np.full(100, float(k)) for k in range(200)], [*range(60)]
    assert nf.jit(digits)(tables, tokens) == digits(tables, tokens)


def keeps_columns(u, kept):
    for t in range(3000):
        u = np.copy(0.5 * (u + u[::-1]) + 1)
        if t % 1000 == 0:
            kept.append(u[:, 1])


def keeps_the_array_itself(u, kept):
    t = 0
    while t < 3000:
        u, t = 0.5 * (u + u[::-1]) + 1, t + 1
        if t % 1000 == 0:
            kept.append(u)
    return u


def changes_its_dtype(u, kept):
    u = u.astype(np.float32)
    for t in range(3000):
        u = 0.5 * (u + u[::-1]) + 1
        if t == 1000:
            u = u.astype(float)
    return u


@pytest.mark.parametrize("function", [keeps_columns, keeps_the_array_itself, changes_its_dtype])
def test_a_rare_arm_that_cannot_be_merged_is_a_side_exit(function, eager_pieces):
    ours, theirs = ((np.arange(12.0).reshape(3, 4), []) for _ in range(2))
    assert_same((nf.jit(function)(*ours), ours), (function(*theirs), theirs))
    assert 0 < eager_pieces.runs < 20


def test_a_variable_that_a_round_binds_needs_no_second_trace(eager_pieces):
    def main(u):
        for t in range(400):
            last = u * 2
            u = last / 4 + 1
            if t % 100 == 50:
                print(end="")
        return last

    jitted = nf.jit(main)
    assert_same(jitted(np.ones(9)), main(np.ones(9)))
    assert jitted.cache_info().compiles <= 1


def test_a_paused_loop_is_traced_once_for_all_its_lengths():
    def main(grid, steps):
        for step in range(steps):
            for k in range(3):
                grid[k] = np.tanh(smooth(grid[k])) + 0.1
            if step % 500 == 499:
                print(end="")
        return grid

    short, long = nf.jit(main), nf.jit(main)
    for jitted, steps in [(short, 2000), (long, 4003)]:
        assert_same(jitted(np.ones((3, 9)), steps), main(np.ones((3, 9)), steps), ulps=64)
    assert long.cache_info().traces == short.cache_info().traces


def test_an_idle_callback_goes_on_with_its_own_closure_and_defaults():
    def main():
        calls, names = 0, []

        def swing(t, y, stiffness=4.0):
            nonlocal calls
            calls += 1
            names.append(repr(float(t)))
            return [y[1], -stiffness * float(y[0])]

        return scipy.integrate.solve_ivp(swing, (0, 150), [1.0, 0.0], rtol=1e-9, atol=1e-9).y, calls, names

    expected = main()
    assert expected[1] > 10_000
    assert_same(nf.jit(main)(), expected)


def test_an_idle_helper_beside_one_with_pieces():
    def label(k):
        return f"{k:03d}"

    def main(u):
        names = []
        for step in range(1000):
            names.append(label(step))
            u = np.tanh(smooth(u)) + len(set(names[-1]))
        return u, names

    assert_same(nf.jit(main)(np.ones(20_000)), main(np.ones(20_000)), ulps=64)


def test_a_piece_whose_sizes_come_back_is_compiled():
    def main(levels):
        for _ in range(60):
            for u in levels:
                print(end="")
                for _ in range(10):
                    u[1:-1] = 0.5 * (u[2:] + u[:-2])

    def levels():
        return [[np.arange(100.0 + 7 * k) ** 2 for k in range(12)]]

    assert nf.explain(main, *levels()).kernels
    check(main, levels, strict=False)


def test_a_counter_at_zero_is_no_reason_to_trace_a_loop_again():
    def main(out, first):
        for run in range(first, first + 4):
            print(end="")
            for t in range(3000):
                out[run] = 0.5 * out[run] + t

    jitted = [check(main, lambda k=k: [np.ones((20, 300)), k], strict=False) for k in (0, 7)]
    assert jitted[0].cache_info().traces == jitted[1].cache_info().traces

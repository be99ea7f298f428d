"""A loop over a long list of like objects is rolled, and whatever that could get wrong is left to Python."""

import copy
import dataclasses
import enum
import itertools
import random

import numpy as np
import pytest
from oracle import Functions, assert_same, check, outcome

import numfuse as nf

COUNT, WALLS = 40, np.array([-4.0, 4.0])


class Health(enum.Enum):
    WELL = 0
    ILL = 1
    IMMUNE = 2


@dataclasses.dataclass(eq=False)
class Body:
    pos: np.ndarray
    vel: np.ndarray
    mass: float
    hits: int
    state: str
    health: Health
    walls: np.ndarray

    def drift(self, dt):
        self.pos += dt * self.vel

    @property
    def momentum(self):
        return self.mass * self.vel

    @property
    def weight(self):
        return 8 * self.mass

    @weight.setter
    def weight(self, value):
        self.mass = value / 8


def bodies(count=COUNT):
    """Sums of these numbers are exact, in any order."""
    rng, walls = np.random.default_rng(5), WALLS.copy()
    return [
        Body(
            rng.integers(-32, 32, 2) / 8,
            rng.integers(-8, 8, 2) / 4,
            (k * 7 % 11 + 1) / 2,
            k % 3,
            "SIR"[k % 3],
            Health(k % 2),
            walls,
        )
        for k in range(count)
    ]


ROLLED, LEFT = Functions(), Functions()
rolled, left = ROLLED.add, LEFT.add


@rolled
def only_reads(ps):
    total = 0.0
    for p in ps:
        total += p.mass * p.pos[0] + p.hits + p.momentum[1]
    return total


@rolled
def in_place(ps):
    for _ in range(20):
        for p in ps:
            p.drift(0.25)
            if p.pos[0] > p.walls[1] or p.pos[0] < p.walls[0]:
                p.vel[0] *= -1
                p.hits += 1


@rolled
def rebinds(ps):
    for _ in range(20):
        for p in ps:
            p.vel = p.vel - p.pos / 4
            p.pos = p.pos + p.vel / 2


@rolled
def rebinds_one_and_writes_another(ps):
    for _ in range(9):
        for p in ps:
            p.vel = p.vel - p.pos / 4
            p.pos += p.vel / 2


@rolled
def rebinds_some(ps):
    for p in ps:
        if p.hits == 1:
            p.pos = -p.pos


@rolled
def keeps_the_old_array(ps):
    for _ in range(9):
        for p in ps:
            old = p.vel
            p.vel = -p.pos
            p.pos += (old + p.vel) / 2


@rolled
def pairs_by_identity(ps):
    for p in ps:
        for q in ps:
            if p is not q:
                p.vel += (q.pos - p.pos) * q.mass


@rolled
def pairs_by_inequality(ps):
    for p in ps:
        for q in ps:
            if p != q and abs(p.pos - q.pos).max() < 1:
                p.hits += 1


@rolled
def pairs_by_slices(ps):
    for i, p in enumerate(ps):
        for q in ps[i + 1 :]:
            pull = q.pos - p.pos
            p.vel += pull
            q.vel -= pull


@rolled
def pairs_by_index(ps):
    for i in range(len(ps)):
        for j in range(i):
            if ps[i].mass == ps[j].mass:
                ps[i].vel[0], ps[j].vel[0] = ps[j].vel[0], ps[i].vel[0]
                ps[j - i].hits += 1


@rolled
def pairs_by_combinations(ps):
    for p, q in itertools.combinations(ps, 2):
        p.hits += q.mass > p.mass


@rolled
def labels(ps):
    for step in range(9):
        for p in ps:
            if p.state == "S" and p.pos[0] < step - 4:
                p.state = "I"
            elif p.state == "I" and p.mass < step:
                p.state = "dead"


@rolled
def members_of_an_enum(ps):
    for p in ps:
        if p.health is Health.ILL and p.mass > 2:
            p.health = Health.IMMUNE


@rolled
def numbers_change_their_type(ps):
    for p in ps:
        if p.pos[0] > 0:
            p.mass = p.mass + p.pos[1]
            p.hits = p.hits / 2


@rolled
def properties(ps):
    for p in ps:
        p.weight = p.weight + 1


@rolled
def the_best(ps):
    best = ps[0]
    for p in ps:
        if p.mass * p.pos[0] > best.mass * best.pos[0]:
            best = p
    best.hits = 99
    return best


@rolled
def a_search(ps):
    found = None
    for p in ps:
        if p.pos[0] > 3:
            found = p
            break
    return found


@rolled
def the_least_by_a_key(ps):
    return min(ps, key=lambda p: p.pos[1]).pos.copy()


@rolled
def counts(ps):
    history = []
    for step in range(9):
        history.append(sum(1 for p in ps if p.state == "I"))
        for p in ps:
            if p.mass == step:
                p.state = "I"
    return history


@rolled
def gathered(ps):
    for _ in range(9):
        centre = np.array([p.pos for p in ps]).sum(0)
        for p in ps:
            p.pos -= centre / 64


@rolled
def zipped(ps):
    for p, kick in zip(ps, np.arange(2.0 * len(ps)).reshape(-1, 2)):
        p.vel += kick


@rolled
def backwards(ps):
    total = 0.0
    for p in reversed(ps):
        p.mass = total = total / 2 + p.mass


@rolled
def neighbours(ps):
    for p, q in zip(ps, ps[1:], strict=False):  # noqa: RUF007
        q.pos -= p.pos / 2


@left
def shares_an_array(ps):
    for p in ps:
        p.vel = p.pos
    for p in ps:
        p.pos += 1


@left
def all_share_a_new_array(ps):
    start = np.zeros(2)
    for p in ps:
        p.vel = start
    for p in ps:
        p.vel += p.pos


@left
def two_fields_share_a_new_array(ps):
    for p in ps:
        p.vel = p.pos = p.pos * 2
    for p in ps:
        p.vel += 1


@left
def writes_what_it_has_stored(ps):
    for p in ps:
        p.pos = new = p.pos * 2
        new += 1


@left
def swaps_arrays(ps):
    for p, q in itertools.pairwise(ps):
        p.pos, q.pos = q.pos, p.pos


@left
def keeps_a_view_of_the_best(ps):
    best = ps[0].pos
    for _ in range(9):
        for p in ps:
            p.pos += p.vel
            if p.pos[0] > best[0]:
                best = p.pos
    return best


@left
def keeps_the_best_while_they_rebind(ps):
    best = ps[0].pos
    for _ in range(9):
        for p in ps:
            p.pos = p.pos + p.vel
            if p.pos[1] < best[1]:
                best = p.pos
    return best


@left
def knows_one_by_its_array(ps):
    for p in ps:
        if p.pos is not ps[3].pos:
            p.hits += 1


@left
def holds_an_old_array_through_a_loop(ps):
    first, total = ps[3].pos, 0.0
    for p in ps:
        total += first[0]
        p.pos = p.pos + 1
    return total + first[1]


@left
def rebinds_through_another_name(ps):
    total = 0.0
    for p in ps:
        mine = p.pos
        for q in ps:
            q.pos = q.pos + 1
        total += mine[0]
    return total


@left
def rebinds_in_a_branch(ps):
    total = 0.0
    for p in ps:
        old = p.pos
        if p.hits:
            p.pos = old + 1
        total += old[0]
    return total


@left
def writes_the_old_array(ps):
    for p in ps:
        old = p.pos
        p.pos = old + 1
        old[0] = 77


@left
def writes_and_then_rebinds(ps):
    for _ in range(9):
        for p in ps:
            p.pos += p.vel
            p.pos = np.clip(p.pos, -3, 3)


@left
def returns_their_arrays(ps):
    for p in ps:
        p.pos += 1
    return [p.pos for p in ps]


@left
def a_history_of_their_arrays(ps):
    history = []
    for _ in range(9):
        for p in ps:
            p.pos += 1
        history.append(ps[2].pos)
    return history


@left
def stores_the_array_of_one_in_another(ps):
    for p in ps:
        p.walls = p.pos
        p.pos[0] = 3


@left
def changes_shape(ps):
    for p in ps:
        p.pos = np.append(p.pos, p.mass)


@left
def changes_dtype(ps):
    for p in ps:
        p.pos = p.pos.astype(np.float32)


@left
def gains_a_field(ps):
    for p in ps:
        p.energy = p.mass * 2


@left
def loses_a_field(ps):
    for p in ps:
        if p.hits:
            del p.mass


@left
def stores_none(ps):
    for p in ps:
        if p.hits:
            p.mass = None


@left
def holds_another_member(ps):
    for p, q in itertools.pairwise(ps):
        p.hits = q.hits + 1
        p.state = q if p.mass > 99 else "S"


@left
def outgrows_64_bits(ps):
    for _ in range(70):
        for p in ps:
            p.hits *= 2


@left
def fails_half_way(ps):
    for p in ps:
        p.pos += 1
        p.hits += 1
        p.mass = 1 / (p.mass - 3)


@left
def fails_after_rebinding(ps):
    for k in range(len(ps) + 1):
        ps[k].pos = ps[k].pos + 1


@left
def removes_some(ps):
    for p in ps[:]:
        p.hits += 1
        if p.mass > 4:
            ps.remove(p)


@left
def grows(ps):
    for p in ps:
        p.hits += 1
    ps.append(copy.copy(ps[0]))


@left
def copies(ps):
    for p in ps:
        p.pos += 1
    twins, twin = copy.deepcopy(ps), copy.copy(ps[4])
    for p in ps:
        p.pos += 1
    return twins, twin


@left
def is_sorted(ps):
    for p in ps:
        p.mass -= p.pos[0]
    ps.sort(key=lambda p: p.mass)
    return sorted(ps, key=lambda p: p.hits)[:3]


@left
def is_filtered(ps):
    for p in ps:
        p.mass += 1
    return [p for p in ps if p.mass > 3]


@left
def is_shuffled(ps):
    random.seed(1)
    for _ in range(9):
        random.shuffle(ps)
        for k, p in enumerate(ps):
            p.hits += k


@left
def is_drawn_from(ps):
    random.seed(1)
    for p in ps:
        other = random.choice(ps)
        p.mass += other.mass


@left
def is_looked_into(ps):
    return [(vars(p)["hits"], getattr(p, "age", 3), isinstance(p, Body), hasattr(p, "mass")) for p in ps]


@left
def are_keys(ps):
    seen = {p: p.mass for p in ps}
    return sum(seen[p] for p in ps), ps[3] in ps, ps.index(ps[7])


@left
def writes_what_they_share(ps):
    for p in ps:
        p.walls[0] -= p.mass
        p.pos[0] = p.walls[0]


def arrays_of(ps):
    return [each for p in ps for each in vars(p).values() if type(each) is np.ndarray]


def identities(*groups):
    """Which of the objects are one."""
    first = {}
    return [first.setdefault(id(each), len(first)) for group in groups for each in group]


def compare(function, make, jitted=None):
    """Also the arrays and the members that the list had before, and which of them it has now."""
    jitted = jitted or nf.jit(function)
    for _ in range(2):
        seen = []
        for each in (jitted, function):
            ps, *others = make()
            before = [*ps, *arrays_of(ps)]
            result = outcome(each, (ps, *others))
            results = result if type(result) is list else [result]
            kept = [each for each in results if type(each) in (Body, np.ndarray)]
            seen.append((result, before, ps, others, identities(before, ps, arrays_of(ps), kept)))
        assert_same(*seen)
        assert [p.health for p in seen[0][2]] == [p.health for p in seen[1][2]]
    return jitted


@pytest.mark.parametrize("function", ROLLED)
def test_it_is_rolled(function):
    jitted = nf.jit(function, strict=True)
    for count in range(COUNT, COUNT + 20, 4):
        compare(function, lambda count=count: [bodies(count)], jitted)
    assert jitted.cache_info().traces <= 2  # which an unrolled loop would take for each length


@pytest.mark.parametrize("count", [20, 150])
@pytest.mark.parametrize("function", LEFT)
def test_what_a_table_could_get_wrong(function, count):
    compare(function, lambda: [bodies(count)])


@pytest.mark.parametrize("function", ROLLED + LEFT)
def test_in_pieces(function, eager_pieces):
    def main(ps):
        print(end="")
        return function(ps)

    compare(main, lambda: [bodies(70)])


def twice_in_the_list(ps):
    ps[9] = ps[2]


def two_share_an_array(ps):
    ps[9].pos = ps[2].pos


def two_fields_are_one_array(ps):
    ps[9].pos = ps[9].vel


def arrays_overlap(ps):
    whole = np.arange(3.0)
    ps[9].pos, ps[2].vel = whole[:2], whole[1:]


def rows_of_a_matrix(ps):
    for p, row in zip(ps, np.array([p.pos for p in ps])):
        p.pos = row


def columns_of_a_matrix(ps):
    for p, column in zip(ps, np.array([p.pos for p in ps]).T.copy().T):
        p.pos = column


def one_is_read_only(ps):
    ps[9].pos.flags.writeable = False


class Still(Body):
    def drift(self, dt):
        pass


def one_is_of_a_subclass(ps):
    ps[9] = Still(**vars(ps[9]))


def one_has_a_method_of_its_own(ps):
    ps[9].drift = lambda dt: None


def one_has_other_types(ps):
    ps[9].hits, ps[2].mass, ps[3].pos = True, np.float32(2), np.float32([1, 2])


def one_has_a_huge_number(ps):
    ps[9].hits = 1 << 70


def one_has_walls_of_its_own(ps):
    ps[9].walls = np.array([-1.0, 1.0])


def the_walls_are_a_position(ps):
    for p in ps:
        p.walls = ps[9].pos


def few_are_left(ps):
    del ps[3:]


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("function", [in_place, rebinds_one_and_writes_another])
@pytest.mark.parametrize(
    "change",
    [
        twice_in_the_list,
        two_share_an_array,
        two_fields_are_one_array,
        arrays_overlap,
        rows_of_a_matrix,
        columns_of_a_matrix,
        one_is_read_only,
        one_is_of_a_subclass,
        one_has_a_method_of_its_own,
        one_has_other_types,
        one_has_a_huge_number,
        one_has_walls_of_its_own,
        the_walls_are_a_position,
        few_are_left,
    ],
)
def test_lists_that_are_no_tables(change, function, is_first):
    def make():
        change(ps := bodies())
        return [ps]

    compare(function, make, None if is_first else compare(function, lambda: [bodies()]))


def follows(ps, leader, target):
    for p in ps:
        p.mass += leader.mass
        p.pos += leader.vel + target
        p.vel += 1


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("reached", ["member", "array", "part of an array"])
def test_a_member_is_reached_in_another_way(reached, is_first):
    def make(reached=reached):
        ps = bodies()
        target = {"array": ps[7].pos, "part of an array": ps[7].vel[1:]}.get(reached, np.ones(2))
        return ps, ps[5] if reached == "member" else bodies(1)[0], target

    compare(follows, make, None if is_first else compare(follows, lambda: make(None)))


@pytest.mark.parametrize("shared", [0, 20, COUNT])
def test_two_lists(shared):
    def hunt(wolves, sheep):
        for wolf in wolves:
            for each in sheep:
                if wolf is not each and wolf.mass > each.mass:
                    wolf.hits += 1
                    each.hits -= wolf.hits % 3

    def make():
        wolves = bodies()
        return wolves, wolves[:shared] + bodies()[shared:]

    compare(hunt, make, compare(hunt, lambda: (bodies(), bodies())))


def test_dicts():
    def fly(birds):
        for _ in range(9):
            for bird in birds:
                bird["x"] += bird["v"]
                bird["age"] = bird["age"] + 1

    def make():
        return [[{"x": p.pos, "v": p.vel, "age": p.hits} for p in bodies()]]

    assert len(nf.explain(fly, *make()).graph_text().splitlines()) < 4 * COUNT
    check(fly, make)


@pytest.mark.parametrize("count", [20, 300])
def test_a_program_that_makes_its_own_objects(count):
    def main():
        ps = [Body(np.array([k / 8, 1]), np.ones(2), 1.0, 0, "S", Health.WELL, WALLS) for k in range(count)]
        for _ in range(500):
            for p in ps:
                p.drift(0.25)
        return ps

    assert_same(nf.jit(main)(), main())
    assert [each.kind for each in nf.explain(main).regions].count("loop") == 2


def test_a_changed_class_is_seen(monkeypatch):
    jitted = compare(in_place, lambda: [bodies()])
    monkeypatch.setattr(Body, "drift", lambda self, dt: None)
    compare(in_place, lambda: [bodies()], jitted)

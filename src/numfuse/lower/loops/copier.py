"""Build a kernel's blocks again, one round at a time, without the notes that only the passes read."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence

from numfuse.kernel.ir import ENDLESS, Block, Instr, Purpose, is_memory
from numfuse.kernel.optimiser import OptimisingBuilder, memory_of
from numfuse.lower.loops import checks
from numfuse.lower.loops.polynomials import Polynomial
from numfuse.lower.loops.stages import Stage
from numfuse.lower.loops.tree import LOADS, STORES, LoopTree, checked_index, is_check
from numfuse.ops import integers
from numfuse.ops.dtypes import BOOL, I64, U64
from numfuse.ops.values import Value, greater, lesser, select

_STRIP = 1 << 13  # rounds of an innermost loop whose work is counted together
_MOST_UNROLLED = 160  # instructions of a loop with a constant count
_TEST_BITS = 58  # of each term of a test, so that their sum cannot wrap

Body = Callable[[Value, list[Value]], Sequence[Value]]
Bounds = tuple[Value, Value, Value | int]  # start, stop and step


class Copier:
    """It has a new value for each old one. `outside` makes those that it has not met."""

    def __init__(
        self,
        tree: LoopTree,
        builder: OptimisingBuilder,
        outside: Callable[[Instr], Value],
        is_hot: bool = True,
    ) -> None:
        self.tree, self.builder, self._outside = tree, builder, outside
        self.is_hot = is_hot  # as opposed to taking the few rounds that another placement leaves
        self.values: dict[Instr, Value] = {}
        self.stage: Stage | None = None  # if there is one, only its members are copied
        self.passed: set[Instr] = set()  # checks that cannot fail, and loads that need no condition
        self.taken = builder.const(True, BOOL)  # in an arm that runs either way, whether it counts
        self._results: dict[Instr, dict[int, Value]] = {}

    def __getitem__(self, old: Instr) -> Value:
        value = self.values.get(old)
        return self._outside(old) if value is None else value

    def each(self, olds: Iterable[Instr]) -> list[Value]:
        return [self[old] for old in olds]

    def child(self) -> Copier:
        """A copier for another, colder copy of something that this one could copy."""
        return Copier(self.tree, self.builder, self.__getitem__, is_hot=False)

    # Integers

    def polynomial(self, polynomial: Polynomial) -> Value:
        total = self.builder.index(0)
        for unknowns, factor in sorted(polynomial.terms.items(), key=lambda term: not term[0]):
            factors = [self[self.tree.values[number]].convert(I64) for number in unknowns]
            total = total + functools.reduce(operator.mul, [*factors, self.builder.index(factor)])
        return total

    def holds(self, tests: Iterable[Polynomial], bounded: Iterable[Polynomial] = ()) -> Value:
        """Whether no test is negative, and neither they nor the `bounded` ones can have wrapped."""
        tests, bits = [test for test in dict.fromkeys(tests) if test.number is None], {}  # type: ignore[var-annotated]
        for polynomial in (*tests, *bounded):
            for unknowns, factor in polynomial.terms.items():
                for number in unknowns:
                    room = max(_TEST_BITS - factor.bit_length(), 0) // len(unknowns)
                    bits[number] = min(bits.get(number, room), room)
        conditions = [self.polynomial(test) >= 0 for test in tests]
        for number, room in bits.items():
            if not self.tree.is_index(old := self.tree.values[number]):
                conditions.append((self[old].convert(I64) + (1 << room)).convert(U64) < 2 << room)
        conditions.sort(key=lambda each: each.depth)  # type: ignore[attr-defined]
        return functools.reduce(operator.and_, conditions, self.builder.const(True, BOOL))

    # Instructions

    def block(self, block: Block) -> None:
        stage = self.stage
        for value in (*block.arguments, *block.instrs):
            if stage and value in stage.imports:
                self.values[value] = self.imported(value)
            elif not stage or value in stage.members:
                if value.op != "argument":
                    self.instruction(value)
                if stage and value in stage.exports:
                    self.export(value)

    def imported(self, old: Instr) -> Value:
        raise NotImplementedError

    def export(self, old: Instr) -> None:
        raise NotImplementedError

    def instruction(self, instr: Instr) -> None:
        if instr.blocks:
            made = (
                self.loop(instr)
                if instr.op == "loop"
                else self.check(instr)
                if is_check(instr)
                else self.branch(instr)
            )
            self._results[instr] = dict(zip((each.attr for each in self.wanted(instr)), made))
        elif instr.op == "call":
            self._results[instr] = dict(enumerate(self.call(instr)))
        elif instr.op == "result":
            self.values[instr] = self._results[instr.operands[0]][instr.attr]
        elif instr.op in LOADS:
            self.values[instr] = self.load(instr)
        elif instr.op in STORES:
            self.store(instr)
        else:
            self.values[instr] = self.plain(instr)

    def wanted(self, instr: Instr) -> list[Instr]:
        return [x for x in self.tree.results.get(instr, ()) if not self.stage or x in self.stage.members]

    def plain(self, instr: Instr) -> Value:
        builder = self.builder
        if instr.op == "subscript":
            return self[instr.operands[0]]
        operands = self.each(instr.operands)
        if instr.op == "scratch":
            return builder.scratch(operands[0], instr.dtype, unit=instr.attr.unit)
        if instr.op == "buffer":
            return builder.moved(instr)
        if instr.op == "foreign":
            return builder.foreign(instr.attr, instr.dtype, *operands)
        if instr.op == "invoke":
            builder.invoke(instr.attr, *operands)
            return instr
        if instr.op == "modulo":
            return self._modulo(instr, *operands)
        if instr.op == "quotient":
            return integers.floor_divide(*operands)
        return builder.copy(instr, operands)

    def _modulo(self, instr: Instr, number: Value, divisor: Value) -> Value:
        """An index that wraps around mostly has no need to."""
        if instr not in self.tree.addressing or self.builder.number(divisor) is not None or not instr.depth:
            return integers.remainder(number, divisor)
        is_inside = number.convert(U64) < divisor.native("max", 0).convert(U64)
        return self.builder.branch(
            is_inside, lambda: [number], lambda: [integers.remainder(number, divisor)]
        )[0]

    def load(self, instr: Instr) -> Value:
        buffer, index, *mask = self.each(instr.operands)
        return self.builder.load(buffer, index, instr.lanes, *mask)

    def store(self, instr: Instr) -> None:
        buffer, index, value, *mask = self.each(instr.operands)
        self.builder.store(buffer, index, value, mask[0] if mask else None)

    def call(self, instr: Instr) -> list[Value]:
        return self.builder.call(instr.attr, self.each(instr.operands))

    def check(self, instr: Instr) -> list[Value]:
        if instr in self.passed:
            pass
        elif self.stage and not self.stage.is_final:
            self.builder.abandon(self[instr.operands[0]])
        elif self.stage:  # it may have the condition without its parts
            return self.branch(instr)
        elif checks.always_raises(instr):
            for cause in checks.causes(instr.operands[0]):
                self._fail_on(instr, cause)
                # Facts about integers could free a load, which might then be hoisted above the check.
                if self.builder.number(self.taken) and any(
                    x.dtype.kind == "f" for x in cause.condition.operands
                ):
                    self.builder.assume(self[cause.condition], not cause.fails)
        elif instr.attr is Purpose.INDEX and self._is_in_range(*instr.operands[0].operands):
            pass
        else:
            return self.branch(instr)
        return [self[checked[0]] for x in self.wanted(instr) if (checked := checked_index(x))]

    def _is_in_range(self, extent: Instr, index: Instr) -> bool:
        """Whether the user's own conditions have said so."""
        position, length = (self[each].convert(I64) for each in (index, extent))
        return self.builder.knows(position >= 0) is True and self.builder.knows(position < length) is True

    def _fail_on(self, check: Instr, cause: checks.Cause) -> None:
        """A check that counts only for one of a number's types looks at the type first."""
        parts = cause.condition.operands if cause.fails and cause.condition.op == "and" else ()
        if parts and parts[0].op == "eq" and parts[0].operands[0].dtype.kind == "f":
            is_zero, counts = self.each(parts)
            self.builder.branch(
                counts,
                lambda: self.builder.branch(is_zero, lambda: self._fail(check), unlikely=True),
                unlikely=True,
            )
        else:
            self.builder.branch(self._holds(cause), lambda: self._fail(check), unlikely=True)

    def _holds(self, cause: checks.Cause) -> Value:
        if found := checks.overflow(self.tree, cause):
            return self.builder.emit("overflows", BOOL, *self.each(found[1:]), attr=found[0])
        return self[cause.condition] ^ (not cause.fails)

    def _fail(self, check: Instr) -> None:
        self.builder.branch(self.taken, lambda: self.block(check.blocks[0]))

    def branch(self, instr: Instr) -> list[Value]:
        condition = self[instr.operands[0]]
        if not self.stage and checks.is_selectable(instr, self.passed):
            return [select(condition, *pair) for pair in self.both_arms(instr)]
        then, otherwise = (functools.partial(self._arm, instr, block) for block in instr.blocks)
        return self.builder.branch(condition, then, otherwise, instr.attr)

    def _arm(self, branch: Instr, block: Block) -> list[Value]:
        self.block(block)
        return self.each(block.results[each.attr] for each in self.wanted(branch))

    def both_arms(self, branch: Instr) -> list[tuple[Value, Value]]:
        """What each gives, when they run one after the other."""
        condition, always, arms = self[branch.operands[0]], self.taken, []
        for self.taken, block in zip((always & condition, always & ~condition), branch.blocks):
            arms.append(self._arm(branch, block))
        self.taken = always
        return list(zip(*arms))

    def loop(self, loop: Instr) -> list[Value]:
        start, stop, _, *initial = self.each(loop.operands)
        last = self.rounds(loop, start, stop, initial)
        return [last[each.attr] for each in self.wanted(loop)]

    def round_of(self, loop: Instr) -> Body:
        (block,) = loop.blocks

        def body(index: Value, carried: list[Value]) -> list[Value]:
            self.values.update(zip(block.arguments, [index, *carried]))
            self.block(block)
            return self.each(block.results)

        return body

    def rounds(self, loop: Instr, start: Value, stop: Value, initial: Sequence[Value]) -> list[Value]:
        """Some of the loop's rounds, one after another."""
        if self.tree.is_endless(loop) and stop is self[loop.operands[1]]:
            stop = self.builder.index(ENDLESS)
        return self.repeat(
            loop, (start, stop, self[loop.operands[2]]), initial, self.round_of(loop), loop.attr
        )

    def repeat(
        self,
        like: Instr,
        bounds: Bounds,
        initial: Sequence[Value],
        body: Body,
        exits: bool = False,
        is_wide: bool = False,
    ) -> list[Value]:
        """A loop that writes what `like` does, and gives signals their turn."""
        builder, inside, (start, stop, step) = self.builder, self.tree.inside(like), bounds
        if not self.tree.is_users(like):  # it walks an array or retries a draw
            return self.counted(like, bounds, initial, body, exits)

        is_innermost, count = all(each.op != "loop" for each in inside), builder.number(stop - start)
        if (
            self.is_hot
            and is_innermost
            and not exits
            and step is builder.index(1)
            and count is not None
            and count * len(inside) <= _MOST_UNROLLED
        ):
            return list(
                functools.reduce(lambda carried, k: body(start + k, list(carried)), range(count), initial)
            )

        def paying(index: Value, carried: list[Value]) -> Sequence[Value]:
            builder.spend(builder.index(len(inside)))
            return body(index, carried)

        def strip(first: Value, carried: list[Value]) -> list[Value]:
            return self.counted(
                like, (first, first + lesser(stop - first, length), step), carried, body, exits
            )

        if not self.is_hot or (exits and not is_wide) or not is_innermost:
            return builder.loop(start, stop, step, initial, paying, exits, self.unchanged(like))
        # With a call in an innermost loop, however rare, its packets would be kept on the stack.
        length = builder.index(step) * _STRIP
        return builder.loop(start, stop, length, initial, strip, exits, self.unchanged(like))

    def counted(
        self, like: Instr, bounds: Bounds, initial: Sequence[Value], body: Body, exits: bool
    ) -> list[Value]:
        """A short loop, whose work is spent when it has ended. One of the user's around a walk will poll."""
        last, end = self.measured(like, bounds, initial, body, exits)
        rounds = greater((end if exits else bounds[1]) - bounds[0], 0)
        self.builder.spend(rounds * len(self.tree.inside(like)), polls=self.tree.is_users(like))
        return last

    def measured(
        self, like: Instr, bounds: Bounds, initial: Sequence[Value], body: Body, exits: bool
    ) -> tuple[list[Value], Value]:
        """What a loop carries last, and the index that it has reached."""

        def one_round(index: Value, carried: list[Value]) -> list[Value]:
            return [*body(index, carried[:-1]), index + bounds[2]]

        *last, end = self.builder.loop(*bounds, [*initial, bounds[0]], one_round, exits, self.unchanged(like))
        return last, end

    def unchanged(self, loop: Instr) -> list[Value]:
        """The buffers that the loop reads and does not write."""
        inside = self.tree.inside(loop)
        passed = [x for each in inside if each.op in (*STORES, "invoke", "foreign") for x in each.operands]
        written = {memory_of(x) for x in passed if is_memory(x)}
        if any(each.op == "foreign" and not each.attr.is_local for each in inside):
            return []
        read = dict.fromkeys(each.operands[0] for each in inside if each.op in LOADS)
        return self.each(x for x in read if memory_of(x) not in written and not self.tree.is_inside(x, loop))

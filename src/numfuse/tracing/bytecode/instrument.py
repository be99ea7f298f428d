"""Rewrites a code object so that what it loads, stores and calls passes through hooks.

The code keeps its own globals, names and positions. Code that the rewriter does not know is left alone.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any, TypeVar

from numfuse.frames import EVALUATORS
from numfuse.tracing.bytecode.assembly import (
    apply,
    assemble,
    disassemble,
    run,
    with_previous,
)
from numfuse.tracing.bytecode.hooks import Hook, Hooks
from numfuse.tracing.bytecode.instructions import Instr
from numfuse.tracing.bytecode.opcodes import CAN_REWRITE, KNOWN_OPCODES, TEMPLATE_STRING, VERSION
from numfuse.tracing.bytecode.resumable import Resumable
from numfuse.tracing.classes import FORMATTING, ITERATION, TRUTH
from numfuse.tracing.operators import ARITHMETIC, COMPARISONS, IN_PLACE, UNARY

if CAN_REWRITE:  # `bytecode` does not even import on a Python that lacks one of its opcodes
    from numfuse.tracing.bytecode.calls import CallRewriter, loads_callee, loads_none
    from numfuse.tracing.bytecode.cells import with_fewest_cells
    from numfuse.tracing.bytecode.flow_graph import FlowGraph, with_explicit_tests
    from numfuse.tracing.bytecode.loops import Loops, find_loops
    from numfuse.tracing.bytecode.variables import variable_access

# Code that looks at its own frame, or at the real types of values, cannot be shown lazy arrays.
_INTROSPECTIVE_BUILTINS = frozenset({"locals", "globals", "vars", "eval", "exec", "breakpoint"})
# Nor can the hooks' frames go unnoticed by code that walks the stack, or limits its depth.
_FRAME_GETTERS = frozenset({"_getframe", "currentframe", "f_back", "setrecursionlimit"})
_READ_THE_FRAME = EVALUATORS | {"super"}  # so a variable is not dead after its last use
_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE

_BINARY_OPS = [*ARITHMETIC, *IN_PLACE, operator.getitem]  # by the argument of BINARY_OP
_UNARY = dict(zip(("UNARY_NEGATIVE", "UNARY_INVERT", "UNARY_POSITIVE"), UNARY))
# The special methods that an instruction may call on the top of the stack.
_PROTOCOLS = dict.fromkeys(("CONVERT_VALUE", "FORMAT_SIMPLE"), FORMATTING) | {"TO_BOOL": TRUTH}
_PROTOCOLS |= dict.fromkeys(("UNPACK_SEQUENCE", "UNPACK_EX", "LIST_EXTEND", "SET_UPDATE"), ITERATION)
_PROTOCOLS |= dict.fromkeys(("DICT_UPDATE", "DICT_MERGE"), ITERATION)
_MAY_BE_INLINED = ("BUILTIN_ANY", "BUILTIN_ALL", "BUILTIN_LIST")  # with the loop over their generator
_GIVE_BOOLS = ("COMPARE_OP", "IS_OP", "CONTAINS_OP")  # or have had a hook of their own just before
# The commonest instructions, which need no hook.
AS_THEY_ARE = frozenset(
    {"LOAD_FAST", "STORE_FAST", "LOAD_CONST", "LOAD_SMALL_INT", "BUILD_SLICE", "BUILD_TUPLE"}
)
T = TypeVar("T")


def with_hooks(function: FunctionType, hooks: Hooks) -> FunctionType | None:
    """A clone of `function`, on the same globals and closure, that runs through `hooks`."""
    code = instrument(function.__code__, function.__code__.co_filename, hooks)
    if code is None:
        return None
    clone = FunctionType(
        code, function.__globals__, function.__name__, function.__defaults__, function.__closure__
    )
    clone.__kwdefaults__, clone.__qualname__ = function.__kwdefaults__, function.__qualname__
    return clone


@functools.lru_cache(maxsize=2048)
def instrument(code: CodeType, filename: str, hooks: Hooks) -> CodeType | None:
    """The code with hooks, or None if it cannot have them. Code objects compare equal across files."""
    return unless_unknown(code, lambda: _rewritten(code, hooks)) if can_rewrite(code) else None


def can_rewrite(code: CodeType) -> bool:
    if not CAN_REWRITE or code.co_flags & _ASYNC or TEMPLATE_STRING.intersection(code.co_code[::2]):
        return False
    return _FRAME_GETTERS.isdisjoint(code.co_names)


def unless_unknown(code: CodeType, rewrite: Callable[[], T]) -> T | None:
    """None if the `bytecode` package cannot handle the code."""
    try:
        return rewrite()
    except Exception:
        if _survives_round_trip(code):  # then the fault is ours
            raise
        return None


def _rewritten(code: CodeType, hooks: Hooks) -> CodeType | None:
    program, items = with_fewest_cells(code)
    if not can_be_hooked([item for item in items if isinstance(item, Instr)]):
        return None
    graph = FlowGraph(with_explicit_tests(items) if hooks.take_over else items)
    loops = find_loops(graph)
    hooked = list(_Rewriter(code, hooks, graph, loops).with_hooks())
    if hooks.take_over and (graph.loops or graph.tests) and not code.co_flags & inspect.CO_GENERATOR:
        return Resumable(code, hooks, program, graph, hooked, loops).ordinary()
    return assemble(program, (item for part in hooked for item in part), code)


def resumable_by_statement(
    code: CodeType, hooks: Hooks, program: Any, graph: FlowGraph, loops: Loops, statements: Iterable[int]
) -> Resumable:
    """It can also stop and resume at those statements. Any that cannot be hooked must be stopped at."""
    hooked = list(_Rewriter(code, hooks, graph, loops).with_hooks())
    return Resumable(code, hooks, program, graph, hooked, loops, statements)


def _survives_round_trip(code: CodeType) -> bool:
    try:
        assemble(*disassemble(code), code)
    except Exception:
        return False
    return True


def can_be_hooked(instrs: list[Any]) -> bool:
    return not any(map(_rules_out_hooks, instrs)) and not resizes_in_place(instrs)


def _rules_out_hooks(instr: Any) -> bool:
    is_introspective = instr.name == "LOAD_GLOBAL" and instr.arg[1] in _INTROSPECTIVE_BUILTINS
    # The function that makes a generic one is called without the slot that takes the hook.
    is_generic = type(instr.arg) is CodeType and instr.arg.co_name.startswith("<generic")
    return is_introspective or is_generic or instr.name not in KNOWN_OPCODES


def resizes_in_place(instrs: list[Any]) -> bool:
    """Whether it has the statement `a.resize(...)`, which refuses an array that a hook refers to."""
    loads = [instr for instr in instrs if instr.name in ("LOAD_ATTR", "LOAD_METHOD")]
    lines = {load.lineno for load in loads if load.arg in ("resize", (True, "resize"))}
    return any(instr.name == "POP_TOP" and instr.lineno in lines for instr in instrs)


class _Rewriter:
    def __init__(self, code: CodeType, hooks: Hooks, graph: FlowGraph, loops: Loops) -> None:
        self.code, self.hooks, self.graph, self.loops = code, hooks, graph, loops
        self.is_generator = bool(code.co_flags & inspect.CO_GENERATOR)
        self.calls = CallRewriter(graph.items, hooks.call, hooks.resolve)
        self._hook_for = functools.cache(hooks.operate)

    def with_hooks(self) -> Iterator[list[Any]]:
        """What stands for each of the graph's items."""
        graph = self.graph
        forgets = self.hooks.forget and _READ_THE_FRAME.isdisjoint(self.code.co_names)
        dead = graph.last_uses() if forgets else set()
        doubtful = graph.doubtful_loads() if self.hooks.bound and (graph.loops or graph.tests) else set()
        doubtful -= {
            k for k in doubtful if graph.instrs[k].arg in self.code.co_varnames[: self.code.co_argcount]
        }
        later, special = iter(list(graph.instrs.values())[1:]), {*dead, *doubtful}
        for position, (previous, item) in enumerate(with_previous(graph.items)):
            if type(item) is not Instr:
                yield [item]
                continue
            following = next(later, item)
            if item.name in AS_THEY_ARE and position not in special:
                yield [item]
                continue
            new = (
                run(self.hooks.repeat, (self.code.co_name, position)) if position in self.loops.jumps else []
            )
            new += [*self._announce(item, previous), *self.calls.before(position)]
            new += self._rewrite(item, previous, following)
            if position in doubtful and self.hooks.bound:
                new += apply(self.hooks.bound, 1, item.arg)
            if position in dead and self.hooks.forget:
                new += [Instr("COPY", 1), *apply(self.hooks.forget, 1), Instr("STORE_FAST", item.arg)]
            yield [item.location, *new]

    def _announce(self, instr: Instr, previous: Instr) -> list[Instr]:
        """The hooks that run before an instruction, and leave the stack as it is."""
        name, depth, protocol = instr.name, 1, _PROTOCOLS.get(instr.name)
        arg: Any = instr.arg
        if name == "IMPORT_NAME":
            module = arg[-1] if isinstance(arg, tuple) else arg
            return [Instr("COPY", 2), *apply(self.hooks.imports, 1, module), Instr("POP_TOP")]
        if name in ("FORMAT_VALUE", "FORMAT_WITH_SPEC"):
            depth, protocol = 1 + (name == "FORMAT_WITH_SPEC" or arg >> 2), FORMATTING
        elif name == "CALL_FUNCTION_EX":
            depth, protocol = 2 if VERSION >= (3, 14) else 1 + (arg & 1), ITERATION
        elif VERSION < (3, 13) and (name == "UNARY_NOT" or "_IF_TRUE" in name or "_IF_FALSE" in name):
            protocol = TRUTH
        if protocol is None or (protocol is TRUTH and previous.name in _GIVE_BOOLS):
            return []
        return [Instr("COPY", depth), *apply(self.hooks.use, 1, protocol), Instr("POP_TOP")]

    def _rewrite(self, instr: Instr, previous: Instr, following: Instr) -> list[Instr]:
        return (
            self._load(instr)
            or self._store(instr)
            or self.calls.rewrite(instr, previous, following)
            or self._control(instr, previous, following)
            or self._operator(instr.name, instr.arg, self._hook_for)
            or [instr]
        )

    def _load(self, instr: Instr) -> list[Instr]:
        hooks, name = self.hooks, instr.name
        arg: Any = instr.arg
        if name == "IMPORT_FROM" and hooks.variables:
            return [Instr("COPY", 1), *apply(hooks.load_attr, 1, arg)]
        if name == "LOAD_GLOBAL":
            loads = (
                variable_access(instr, hooks.variables) if hooks.variables else [Instr(name, (False, arg[1]))]
            )
            if hooks.variables and arg[0] and arg[1] == "print":  # so that nothing is formatted for it first
                loads += [Instr("COPY", 1), *apply(hooks.resolve, 1), Instr("POP_TOP")]
        elif name in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
            loads = apply(_call_super, 3, hooks.call, arg[1]) if name == "LOAD_SUPER_ATTR" else []
            loads += apply(hooks.load_attr, 1, arg[-1] if isinstance(arg, tuple) else arg)
        else:
            return []
        return [*loads, *self.calls.marked()] if loads_callee(instr) else loads

    def _store(self, instr: Instr) -> list[Instr]:
        hooks = self.hooks
        arg: Any = instr.arg
        if instr.name == "STORE_ATTR":
            return [*apply(hooks.store_attr, 2, arg), Instr("POP_TOP")]
        if hooks.variables and instr.name == "DELETE_ATTR":
            value = [Instr("LOAD_CONST", hooks.variables.deleted), Instr("SWAP", 2)]
            return [*value, *apply(hooks.store_attr, 2, arg), Instr("POP_TOP")]
        if hooks.variables:
            return variable_access(instr, hooks.variables)
        assert hooks.store_global and hooks.store_cell
        match instr.name:
            case "STORE_GLOBAL":
                return [*apply(hooks.store_global, 1, arg), instr]
            case "STORE_DEREF" | "DELETE_DEREF":
                name = arg.name if arg.name in self.code.co_freevars else None
                is_store = instr.name == "STORE_DEREF"
                return [
                    *(apply(hooks.store_cell, 1, name) if is_store else run(hooks.store_cell, None, name)),
                    instr,
                ]
            case "DELETE_GLOBAL" | "DELETE_ATTR":
                return [*run(hooks.store_global, None, None), instr]
        return []

    def _control(self, instr: Instr, previous: Instr, following: Instr) -> list[Instr]:
        hooks = self.hooks
        common = getattr(previous.arg, "name", "") if previous.name == "LOAD_COMMON_CONSTANT" else ""
        match instr.name:
            case "IS_OP" if loads_none(previous) and not hooks.take_over:
                return []
            case "IS_OP" if not common.startswith("BUILTIN"):
                return [*apply(hooks.same, 2), *(apply(_negated, 1) if instr.arg else [])]
            case "IS_OP" if hooks.take_over and common in _MAY_BE_INLINED:
                return [Instr("POP_TOP"), Instr("POP_TOP"), Instr("LOAD_CONST", False)]
            case "LIST_APPEND" if hooks.take_over and instr.arg > 1:
                return [Instr("COPY", instr.arg + 1), *apply(_append_to, 2), Instr("POP_TOP")]
            case "BEFORE_WITH":
                return [*apply(hooks.manage, 1), instr]
            case "COPY" if following.name == "LOAD_SPECIAL":
                return [*apply(hooks.manage, 1), instr]
            case "PUSH_EXC_INFO":
                return [instr, Instr("COPY", 1), *apply(hooks.handle, 1), Instr("POP_TOP")]
            case "GET_ITER" | "GET_YIELD_FROM_ITER":
                return [*apply(hooks.iterate, 1), instr]
            case "YIELD_VALUE" if hooks.emit and previous.name != "SEND":
                return [*apply(hooks.emit, 1), instr]
            case "RETURN_VALUE" if hooks.emit and self.is_generator:
                return [*apply(hooks.emit, 1), instr]
        return []

    def _operator(self, name: str, arg: Any, hook_for: Callable[[Any], Hook]) -> list[Instr]:
        if name == "CALL_INTRINSIC_1":
            name = arg.name.removeprefix("INTRINSIC_")
        if name in _UNARY:
            return apply(hook_for(_UNARY[name]), 1)
        if name == "COMPARE_OP":
            to_bool = [Instr("TO_BOOL")] if int(arg) & 16 else []
            return [*apply(hook_for(COMPARISONS[int(arg) & 7]), 2), *to_bool]
        if name == "CONTAINS_OP":
            negation = apply(_negated, 1) if arg else []
            return [Instr("SWAP", 2), *apply(hook_for(operator.contains), 2), *negation]
        if name == "BINARY_OP":
            return apply(hook_for(_BINARY_OPS[int(arg)]), 2)
        sliced = [Instr("BUILD_SLICE", 2)] if name.endswith("_SLICE") else []
        if name in ("BINARY_SUBSCR", "BINARY_SLICE"):
            return [*sliced, *apply(hook_for(operator.getitem), 2)]
        if name == "DELETE_SUBSCR":
            return [*apply(hook_for(operator.delitem), 2), Instr("POP_TOP")]
        if name in ("STORE_SUBSCR", "STORE_SLICE"):
            value_last = [Instr("SWAP", 2), Instr("SWAP", 3)]
            return [*sliced, *value_last, *apply(hook_for(operator.setitem), 3), Instr("POP_TOP")]
        return []


def _negated(answer: Any) -> Any:
    """It may be a bool that is known only at run time."""
    return answer ^ True


def _append_to(item: Any, items: Any) -> None:
    """The result of a comprehension may have become a list's stand-in."""
    items.append(item)


def _call_super(function: Any, kind: Any, instance: Any, hook: Hook, has_arguments: bool) -> Any:
    """The class and instance are on the stack even for `super()`, whose name may mean something else."""
    return hook(function, kind, instance) if has_arguments or function is super else hook(function)

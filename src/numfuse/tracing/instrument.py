"""Rewrites a code object so that what it loads, stores and calls passes through hooks.

All that depends on the version of Python is here. The code keeps its own globals, names and positions.
"""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any

from bytecode import Bytecode, Instr

from numfuse.tracing.liveness import last_uses

Hook = Callable[..., Any]
_VERSION = sys.version_info[:2]
# Code that looks at its own frame, or at the real types of values, cannot be shown lazy arrays.
_INTROSPECTION = frozenset(
    {"locals", "globals", "vars", "eval", "exec", "breakpoint", "_getframe", "currentframe"}
)
_UNSUPPORTED = frozenset({"MATCH_CLASS", "MATCH_SEQUENCE", "MATCH_MAPPING", "GET_AWAITABLE", "LOAD_NAME"})

_BINARY = (
    "add",
    "and",
    "floordiv",
    "lshift",
    "matmul",
    "mul",
    "mod",
    "or",
    "pow",
    "rshift",
    "sub",
    "truediv",
    "xor",
)
_BINARY_OPS = [getattr(operator, f"__{prefix}{name}__") for prefix in ("", "i") for name in _BINARY]
_BINARY_OPS.append(operator.getitem)
_COMPARISONS = (operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge)
_UNARY = {"UNARY_NEGATIVE": operator.neg, "UNARY_INVERT": operator.invert, "UNARY_POSITIVE": operator.pos}


@dataclass(frozen=True, eq=False)
class Hooks:
    call: Hook  # (function, *args, **kwargs)
    load_attr: Hook  # (object, name)
    store_attr: Hook  # (value, object, name)
    store_outside: Hook  # (value) -> value, before it goes into a global
    store_enclosed: Hook  # the same for a variable of an enclosing function
    same: Hook  # (left, right), for `is`
    manage: Hook  # (context manager) -> context manager
    repeat: Hook  # (site), where a loop goes round
    load_global: Hook | None = None  # (value, name) -> value
    handle: Hook | None = None  # (), where an exception is caught
    operate: Callable[[Any], Hook] | None = None  # gives the hook that stands for an operator
    iterate: Hook | None = None  # (iterable) -> iterable
    forget: Hook | None = None  # (value) -> what to leave in a variable after its last use


@functools.lru_cache(maxsize=2048)
def instrument(code: CodeType, filename: str, hooks: Hooks) -> CodeType | None:
    """The code with hooks, or None if it cannot have them. Code objects compare equal across files."""
    program = Bytecode.from_code(code)
    items = [part for item in program for part in _split(item)]
    instrs = [item for item in items if isinstance(item, Instr)]
    if not _INTROSPECTION.isdisjoint(code.co_names) or any(i.name in _UNSUPPORTED for i in instrs):
        return None
    rewriter = _Rewriter(code, hooks)
    # super() reads the first argument from the frame.
    dead = last_uses(items) if hooks.forget and "super" not in code.co_names else set()
    program.clear()
    for position, item in enumerate(items):
        if not isinstance(item, Instr):
            program.append(item)
            continue
        following = next((i for i in items[position + 1 : position + 4] if isinstance(i, Instr)), item)
        for new in rewriter.rewrite(item, following, position in dead):
            new.location = item.location
            program.append(new)
        rewriter.previous = item
    return program.to_code()


def _split(item: Any) -> list[Any]:
    """An instruction as plain ones. A borrowed reference would not outlive a variable that is cleared."""
    if not isinstance(item, Instr) or "_FAST" not in item.name:
        return [item]
    name = item.name.replace("_BORROW", "")
    if not isinstance(item.arg, tuple):
        return [Instr(name, item.arg, location=item.location)]
    first, second, _ = name.split("_FAST")
    kinds = (f"{first}_FAST", f"{second[1:]}_FAST")
    return [Instr(kind, variable, location=item.location) for kind, variable in zip(kinds, item.arg)]


def _call(count: int) -> list[Instr]:
    """Call a function that lies under its `count` arguments, in the form that methods are called in."""
    return [*([Instr("PRECALL", count - 1)] if _VERSION == (3, 11) else []), Instr("CALL", count - 1)]


def _apply(hook: Hook, count: int, *constants: Any) -> list[Instr]:
    """Replace the top `count` values with `hook(*those, *constants)`."""
    sink = [Instr("SWAP", depth) for depth in range(count + 1, 1, -1)]
    loads = [Instr("LOAD_CONST", constant) for constant in constants]
    return [Instr("LOAD_CONST", hook), *sink, *loads, *_call(count + len(constants))]


def _run(hook: Hook, argument: Any) -> list[Instr]:
    return [*_apply(hook, 0, argument), Instr("POP_TOP")]


def _starred(call: Hook, function: Any, args: Any, kwargs: Any = None) -> Any:
    return call(function, *args, **kwargs or {})


def _set_item(hook: Hook, value: Any, container: Any, key: Any) -> None:
    hook(container, key, value)


class _Rewriter:
    def __init__(self, code: CodeType, hooks: Hooks) -> None:
        self.code = code
        self.hooks = hooks
        self.previous = Instr("NOP")
        self.loops = 0

    def rewrite(self, instr: Instr, following: Instr, is_last_use: bool) -> Iterator[Instr]:
        """The call hook takes the place of the NULL beside a function, which becomes its `self`."""
        hooks, name, arg = self.hooks, instr.name, instr.arg
        is_called = name == "LOAD_METHOD" or (
            name.startswith("LOAD_") and isinstance(arg, tuple) and arg[0] is True
        )
        if name == "LOAD_GLOBAL":
            assert isinstance(arg, tuple)
            yield Instr(name, (False, arg[1]))
            yield from _apply(hooks.load_global, 1, arg[1]) if hooks.load_global else ()
        elif name in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
            if name == "LOAD_SUPER_ATTR":
                yield from _apply(hooks.call, 3)
            yield from _apply(hooks.load_attr, 1, arg[-1] if isinstance(arg, tuple) else arg)
        else:
            is_called = False
            yield from self._other(instr, following)
        if is_called:
            yield from (Instr("LOAD_CONST", hooks.call), Instr("SWAP", 2))
        if is_last_use and hooks.forget:
            yield from (Instr("COPY", 1), *_apply(hooks.forget, 1), Instr("STORE_FAST", arg))

    def _other(self, instr: Instr, following: Instr) -> list[Instr]:
        hooks, name, previous = self.hooks, instr.name, self.previous
        arg: Any = instr.arg
        match name:
            case "PUSH_NULL" if following.name == "CALL_FUNCTION_EX" and _VERSION >= (3, 14):
                return [Instr("LOAD_CONST", None)]  # in place of the keywords
            case "PUSH_NULL":
                return [Instr("LOAD_CONST", hooks.call), *([Instr("SWAP", 2)] if _VERSION >= (3, 13) else [])]
            case "PRECALL" if arg == 0:
                return []
            case "CALL" if arg == 0 and previous.name != "LOAD_SPECIAL":
                return _apply(functools.partial(_call_pair, hooks.call), 2)
            case "CALL_FUNCTION_EX":
                return _apply(_starred, 4 if _VERSION >= (3, 14) else 3 + (arg & 1))
            case "STORE_ATTR":
                return [*_apply(hooks.store_attr, 2, arg), Instr("POP_TOP")]
            case "STORE_GLOBAL" | "STORE_DEREF" if (
                name == "STORE_GLOBAL" or arg.name in self.code.co_freevars
            ):
                return [
                    *_apply(hooks.store_outside if name == "STORE_GLOBAL" else hooks.store_enclosed, 1),
                    instr,
                ]
            case "DELETE_GLOBAL" | "DELETE_ATTR":
                return [*_run(hooks.store_outside, None), instr]
            case "IMPORT_FROM":
                return [Instr("COPY", 1), *_apply(hooks.load_attr, 1, arg)] if hooks.load_global else [instr]
            case "IS_OP" if previous.name not in ("LOAD_CONST", "LOAD_COMMON_CONSTANT"):
                return [*_apply(hooks.same, 2), *([Instr("UNARY_NOT")] if arg else [])]
            case "BEFORE_WITH":
                return [*_apply(hooks.manage, 1), instr]
            case "COPY" if following.name == "LOAD_SPECIAL":
                return [*_apply(hooks.manage, 1), instr]
            case "PUSH_EXC_INFO" if hooks.handle:
                return [instr, *_run(hooks.handle, None)]
            case "GET_ITER" if hooks.iterate:
                return [*_apply(hooks.iterate, 1), instr]
        if "JUMP_BACKWARD" in name and name != "JUMP_BACKWARD_NO_INTERRUPT":
            self.loops += 1
            return [*_run(hooks.repeat, (self.code.co_name, self.loops)), instr]
        return (hooks.operate and self._operator(name, arg, hooks.operate)) or [instr]

    def _operator(self, name: str, arg: Any, hook_for: Callable[[Any], Hook]) -> list[Instr]:
        if name in _UNARY:
            return _apply(hook_for(_UNARY[name]), 1)
        if name == "COMPARE_OP":
            to_bool = [Instr("TO_BOOL")] if int(arg) & 16 else []
            return [*_apply(hook_for(_COMPARISONS[int(arg) & 7]), 2), *to_bool]
        if name == "BINARY_OP":
            return _apply(hook_for(_BINARY_OPS[int(arg)]), 2)
        sliced = [Instr("BUILD_SLICE", 2)] if name.endswith("_SLICE") else []
        if name in ("BINARY_SUBSCR", "BINARY_SLICE"):
            return [*sliced, *_apply(hook_for(operator.getitem), 2)]
        if name in ("STORE_SUBSCR", "STORE_SLICE"):
            return [
                *sliced,
                *_apply(functools.partial(_set_item, hook_for(operator.setitem)), 3),
                Instr("POP_TOP"),
            ]
        return []


def _call_pair(call: Hook, first: Any, second: Any) -> Any:
    """Decorators and comprehensions are called without the slot that takes the hook."""
    return call(second) if first is call else call(first, second)

"""Code that is taken apart and put together again is what `bytecode` itself would make of it."""

import argparse
import contextlib
import types

import broken_programs
import bytecode
import pytest

from numfuse.tracing.bytecode.assembly import assemble, disassemble
from numfuse.tracing.bytecode.instructions import NO_ARGUMENT, Instr


def codes_in(code):
    yield code
    for constant in code.co_consts:
        yield from codes_in(constant) if isinstance(constant, types.CodeType) else ()


def librarys(item):
    if type(item) is not Instr:
        return item
    return bytecode.Instr(item.name, *[item.arg] * (item.arg is not NO_ARGUMENT), location=item.location)


@pytest.mark.parametrize("module", [argparse, contextlib, broken_programs], ids=lambda each: each.__name__)
def test_as_the_library_encodes_it(module):
    for code in codes_in(module.__loader__.get_code(module.__name__)):
        ours, (program, items) = assemble(*disassemble(code), code), disassemble(code)
        program.extend(map(librarys, items))
        theirs = program.to_code(stacksize=ours.co_stacksize, compute_exception_stack_depths=False)
        assert (ours.co_code, ours.co_exceptiontable) == (theirs.co_code, theirs.co_exceptiontable)
        assert (ours.co_names, ours.co_varnames) == (theirs.co_names, theirs.co_varnames)
        assert list(ours.co_positions()) == list(theirs.co_positions())

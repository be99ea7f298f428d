"""LLVM IR text to machine code in this process."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm

from numfuse import signals
from numfuse.backends import disk_cache
from numfuse.backends.cpu.emitter import Module
from numfuse.backends.cpu.host import Processor

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


@dataclass(frozen=True)
class Loaded:
    """Machine code, which stays in memory as long as this object does."""

    addresses: dict[str, int]
    compiled: bool  # as opposed to read from the disk cache
    keeper: signals.Finalizer


class Compiler:
    def __init__(self, processor: Processor) -> None:
        self.processor = processor
        target = llvm.Target.from_triple(processor.triple)
        self._machines = {
            level: target.create_target_machine(
                processor.name, processor.features, opt=level, reloc="pic", codemodel="small"
            )
            for level in (0, 2)
        }
        self._linker = llvm.create_lljit_compiler(suppress_errors=True, use_jit_link=True)
        self._routines: dict[str, Loaded] = {}
        self._unused: list[Any] = []  # libraries that no `Loaded` holds any more
        self._serial = itertools.count()

    @signals.deferred()  # llvmlite has finalisers in Python, and frees twice if it is interrupted
    def load(
        self, module: Module, level: int = 2, exports: tuple[str, ...] = (), imports: Mapping[str, int] = {}
    ) -> Loaded:
        """Compile and link `module`. No IR pass runs: the text is already what we want executed."""
        self._unused.clear()
        key = disk_cache.key_of(module.text, repr((self.processor, level, llvm.llvm_version_info)))
        code = disk_cache.read(key)
        compiled = code is None
        if code is None:
            with llvm.create_context() as context, llvm.parse_assembly(module.text, context) as parsed:
                parsed.triple = self.processor.triple
                parsed.verify()  # LLVM would end the process on bad IR; this raises instead
                code = self._machines[level].emit_object(parsed)
            disk_cache.write(key, code)
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for symbol, address in imports.items():
            builder.import_symbol(symbol, address)
        for routine in module.needs:
            if routine.symbol not in self._routines:  # rare paths: quick to compile beats quick to run
                self._routines.setdefault(routine.symbol, self.load(routine, level=0))
            builder.import_symbol(routine.symbol, self._routines[routine.symbol].addresses[routine.symbol])
        symbols = (module.symbol, *exports)
        for symbol in symbols:
            builder.export_symbol(symbol)
        library = builder.link(self._linker, f"numfuse{next(self._serial)}")
        keeper = signals.Finalizer(self._unused.append, library)
        return Loaded({symbol: library[symbol] for symbol in symbols}, compiled, keeper)

"""A SPIR-V module under construction, and the numbers from the specification that it needs."""

from __future__ import annotations

import array
from collections.abc import Sequence
from enum import IntEnum

_MAGIC, _VERSION = 0x07230203, 0x00010500


class Op(IntEnum):
    Extension = 10
    ExtInstImport = 11
    ExtInst = 12
    MemoryModel = 14
    EntryPoint = 15
    ExecutionMode = 16
    Capability = 17
    TypeVoid = 19
    TypeBool = 20
    TypeInt = 21
    TypeFloat = 22
    TypeVector = 23
    TypeArray = 28
    TypeStruct = 30
    TypePointer = 32
    TypeFunction = 33
    ConstantTrue = 41
    ConstantFalse = 42
    Constant = 43
    ConstantComposite = 44
    Function = 54
    FunctionEnd = 56
    Variable = 59
    Load = 61
    Store = 62
    AccessChain = 65
    Decorate = 71
    MemberDecorate = 72
    CompositeConstruct = 80
    CompositeExtract = 81
    ConvertFToU = 109
    ConvertFToS = 110
    ConvertSToF = 111
    ConvertUToF = 112
    UConvert = 113
    SConvert = 114
    FConvert = 115
    ConvertUToPtr = 120
    Bitcast = 124
    IAdd = 128
    FAdd = 129
    ISub = 130
    FSub = 131
    IMul = 132
    FMul = 133
    UDiv = 134
    SDiv = 135
    FDiv = 136
    LogicalEqual = 164
    LogicalNotEqual = 165
    LogicalOr = 166
    LogicalAnd = 167
    Select = 169
    IEqual = 170
    INotEqual = 171
    ULessThan = 176
    SLessThan = 177
    ULessThanEqual = 178
    SLessThanEqual = 179
    FOrdEqual = 180
    FUnordNotEqual = 183
    FOrdLessThan = 184
    FOrdLessThanEqual = 188
    ShiftRightLogical = 194
    ShiftRightArithmetic = 195
    ShiftLeftLogical = 196
    BitwiseOr = 197
    BitwiseXor = 198
    BitwiseAnd = 199
    ControlBarrier = 224
    Phi = 245
    LoopMerge = 246
    SelectionMerge = 247
    Label = 248
    Branch = 249
    BranchConditional = 250
    Return = 253
    GroupNonUniformShuffleXor = 346
    FmaKHR = 4427
    TypeCooperativeMatrixKHR = 4456
    CooperativeMatrixLoadKHR = 4457
    CooperativeMatrixStoreKHR = 4458
    CooperativeMatrixMulAddKHR = 4459


class Capability(IntEnum):
    Shader = 1
    Float16 = 9
    Float64 = 10
    Int64 = 11
    Int8 = 39
    GroupNonUniform = 61
    GroupNonUniformShuffle = 65
    StorageBuffer16BitAccess = 4433
    StorageBuffer8BitAccess = 4448
    DenormPreserve = 4464
    SignedZeroInfNanPreserve = 4466
    RoundingModeRTE = 4467
    BFloat16TypeKHR = 5116
    BFloat16CooperativeMatrixKHR = 5118
    VulkanMemoryModel = 5345
    PhysicalStorageBufferAddresses = 5347
    CooperativeMatrixKHR = 6022
    FMAKHR = 6030


class Mode(IntEnum):
    LocalSize = 17
    DenormPreserve = 4459
    SignedZeroInfNanPreserve = 4461
    RoundingModeRTE = 4462


class Storage(IntEnum):
    Input = 1
    Workgroup = 4
    PushConstant = 9
    PhysicalStorageBuffer = 5349


class Decoration(IntEnum):
    Block = 2
    ArrayStride = 6
    BuiltIn = 11
    Offset = 35
    NoContraction = 42


class BuiltIn(IntEnum):
    WorkgroupId = 26
    SubgroupSize = 36
    SubgroupId = 40
    SubgroupLocalInvocationId = 41


def instruction(op: Op, *operands: int) -> list[int]:
    return [(len(operands) + 1) << 16 | op, *operands]


def words_of(data: bytes) -> list[int]:
    return array.array("I", data).tolist()


def text(string: str) -> list[int]:
    return words_of(string.encode().ljust(len(string) // 4 * 4 + 4, b"\0"))


class Module:
    """One compute shader. Each section collects words, in any order."""

    def __init__(self) -> None:
        self.capabilities = {Capability.Shader, Capability.Int64, Capability.PhysicalStorageBufferAddresses}
        self.extensions: set[str] = set()
        self.code: list[int] = []
        self._decorations: list[int] = []
        self._declarations: list[int] = []
        self._declared: dict[tuple[int, ...], int] = {}
        self._variables: list[int] = []
        self._bound = 1
        self.glsl = self.new_id()

    def new_id(self) -> int:
        self._bound += 1
        return self._bound - 1

    def type(self, op: Op, *operands: int) -> int:
        key = (op, *operands)
        if key not in self._declared:
            self._declared[key] = self.distinct_type(op, *operands)
        return self._declared[key]

    def distinct_type(self, op: Op, *operands: int) -> int:
        """A type of its own, which can be decorated."""
        result = self.new_id()
        self._declarations += instruction(op, result, *operands)
        return result

    def declare(self, op: Op, kind: int, *operands: int) -> int:
        result = self.new_id()
        self._declarations += instruction(op, kind, result, *operands)
        return result

    def variable(self, storage: Storage, kind: int) -> int:
        self._variables.append(self.declare(Op.Variable, self.type(Op.TypePointer, storage, kind), storage))
        return self._variables[-1]

    def decorate(self, *operands: int, op: Op = Op.Decorate) -> None:
        self._decorations += instruction(op, *operands)

    def do(self, op: Op, *operands: int) -> None:
        self.code += instruction(op, *operands)

    def let(self, op: Op, kind: int, *operands: int) -> int:
        result = self.new_id()
        self.do(op, kind, result, *operands)
        return result

    def finish(self, modes: Sequence[Sequence[int]]) -> bytes:
        """The binary, with `code` as the body of its entry point."""
        void, main = self.type(Op.TypeVoid), self.new_id()
        signature = self.type(Op.TypeFunction, void)
        physical_addresses, compute = 5348, 5
        memory_model = 3 if Capability.VulkanMemoryModel in self.capabilities else 1  # or GLSL's
        parts = [
            [_MAGIC, _VERSION, 0, self._bound, 0],
            *(instruction(Op.Capability, capability) for capability in sorted(self.capabilities)),
            *(instruction(Op.Extension, *text(name)) for name in sorted(self.extensions)),
            instruction(Op.ExtInstImport, self.glsl, *text("GLSL.std.450")),
            instruction(Op.MemoryModel, physical_addresses, memory_model),
            instruction(Op.EntryPoint, compute, main, *text("main"), *self._variables),
            *(instruction(Op.ExecutionMode, main, *mode) for mode in modes),
            self._decorations,
            self._declarations,
            instruction(Op.Function, void, main, 0, signature),
            self.code,
            instruction(Op.Return),
            instruction(Op.FunctionEnd),
        ]
        return b"".join(array.array("I", part).tobytes() for part in parts)

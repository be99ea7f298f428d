"""The path from a Python call to kernels and back. Native code: see the package's docstring.

A call is a table of words: the frame's length, the numbers of arguments and of results, whether to let go of
the GIL, a record for each argument, the instructions (see `layouts`), and a record for each result.

    argument:  kind; for CHECKED_ARRAY also dtype codes, written, first byte, end, rank, shape, strides
    result:    slot, dtype, as scalar, a slot to add to the first extent, rank, shape, strides
"""

from numfuse.backends.cpu.runtime.allocator import CAPACITY, allocate, handler_realloc, release
from numfuse.backends.cpu.runtime.deferring import (
    allocate_beside_queue,
    await_writes,
    defer,
    discard,
    find_buffer,
    flush,
    release_later,
)
from numfuse.backends.cpu.runtime.layouts import (
    ALLOCATE,
    ARRAY,
    ARRAY_BASE,
    ARRAY_DATA,
    ARRAY_DTYPE,
    ARRAY_FLAGS,
    ARRAY_HANDLER,
    ARRAY_RANK,
    ARRAY_SHAPE,
    ARRAY_STRIDES,
    BYTES_CONTENT,
    CHECKED_ARRAY,
    DECLINED,
    DEFER,
    DEFERRED_LENGTH,
    DTYPE_CODES,
    END,
    FLOAT,
    FLOAT_VALUE,
    GROW,
    GUFUNC,
    HANDLER,
    HOST,
    LAUNCH,
    LOOP,
    MISS,
    MOVE,
    NDARRAY,
    NEW_ARRAY,
    NEW_SCALAR,
    OBJECT_TYPE,
    OUT_OF_MEMORY,
    OWNS_DATA,
    RAISED,
    READ,
    RELEASE,
    RESTING,
    RUN,
    SEQUENTIAL,
    SHARE_A_FILE,
    WRITEABLE,
)
from numfuse.backends.cpu.runtime.machine import (
    STATE,
    WORD,
    Py_DecRef,
    Py_IncRef,
    PyErr_NoMemory,
    PyEval_RestoreThread,
    PyEval_SaveThread,
    PyList_Append,
    PyList_New,
    PyLong_AsUnsignedLongLongMask,
    PyLong_FromLongLong,
    PyObject_CallObject,
    PyObject_IsTrue,
    PyTuple_GetItem,
    PyTuple_New,
    PyTuple_SetItem,
    c_int,
    call,
    int32,
    memcpy,
    memset,
    now,
    stack,
    word,
)
from numfuse.backends.cpu.runtime.threads import (
    CALLER_WORDS,
    JOB,
    LAUNCHES,
    THREAD_STATE,
    UNPOLLED,
    UNSHARED,
    WHILE_WAITING,
    check_signals,
    launch,
)

FRAME_LENGTH, ARGUMENT_COUNT, RESULT_COUNT, LETS_GO, RECORDS = range(0, 5 * WORD, WORD)
CODES, WRITTEN, FIRST_BYTE, END_BYTE, RANK, SHAPE = range(WORD, 7 * WORD, WORD)
RESULT_DTYPE, AS_SCALAR, LENGTH, RESULT_RANK, RESULT_SHAPE = range(WORD, 6 * WORD, WORD)
NEXT = 3 * WORD  # in the caller's record: where the instructions that were run last end
DEADLINE = 4 * WORD  # and when a loop next looks for signals
HOLD_NANOSECONDS = 1_000_000  # a loop that takes longer lets go of the GIL
POLL_NANOSECONDS = 25_000_000  # getting the GIL back may take 5 ms
INDEX, ROUNDS, GOING, BODY_LENGTH, BODY = WORD, 2 * WORD, 4 * WORD, 6 * WORD, 7 * WORD
THEN_LENGTH, ELSE_LENGTH, THEN = range(3 * WORD, 6 * WORD, WORD)
SPAN_START, SPAN_END, SPAN_WRITTEN, SPAN_ARRAY, SPAN = range(0, 5 * WORD, WORD)  # the bytes of an argument


def enter(owner: int, arguments: int, count: int) -> int:
    """A METH_FASTCALL function. Returns its one result, a tuple of them, or MISS for other arguments."""
    table = PyTuple_GetItem(owner, 0) + BYTES_CONTENT
    frame = stack(word[table + FRAME_LENGTH])
    memset(frame, 0, word[table + FRAME_LENGTH] * WORD)
    code = (
        read_arguments(table + RECORDS, arguments, count, frame)
        if count == word[table + ARGUMENT_COUNT]
        else 0
    )
    if code < 0:
        return 0
    if not code:
        Py_IncRef(word[STATE + MISS])
        return word[STATE + MISS]
    caller = stack(CALLER_WORDS)
    word[caller + JOB] = 0
    word[caller + UNSHARED] = 0
    word[caller + WHILE_WAITING] = 0
    word[caller + DEADLINE] = 0
    word[caller + UNPOLLED] = 0
    word[caller + LAUNCHES] = 0
    word[caller + THREAD_STATE] = PyEval_SaveThread() if word[table + LETS_GO] else 0
    failure = execute(code, frame, caller, 0) or flush(caller)
    discard(caller)  # what a signal has left; anything else that may raise waits for the queue
    if word[caller + THREAD_STATE]:
        PyEval_RestoreThread(word[caller + THREAD_STATE])
    results = make_results(word[caller + NEXT], word[table + RESULT_COUNT], frame, failure)
    if failure == OUT_OF_MEMORY:
        PyErr_NoMemory()
    return results


def read_arguments(record: int, arguments: int, count: int, frame: int) -> int:
    """Fill the first slots, and return where the records end: 0 for other arrays, and -1 if Python raised."""
    spans = stack(SPAN // WORD * count)
    spans_end = spans
    any_written = 0
    for position in range(count):
        argument = word[arguments + position * WORD]
        kind = word[record]
        if kind == CHECKED_ARRAY:
            if not matches(argument, record):
                return 0
            value = word[argument + ARRAY_DATA]
            word[spans_end + SPAN_START] = value + word[record + FIRST_BYTE]
            word[spans_end + SPAN_END] = value + word[record + END_BYTE]
            word[spans_end + SPAN_WRITTEN] = word[record + WRITTEN]
            word[spans_end + SPAN_ARRAY] = argument
            spans_end += SPAN
            any_written |= word[record + WRITTEN]
            record += RANK + 2 * WORD * word[record + RANK]
        elif kind == ARRAY:
            value = word[argument + ARRAY_DATA]
        elif kind == FLOAT:
            value = word[argument + FLOAT_VALUE]
        else:
            value = PyLong_AsUnsignedLongLongMask(argument)
        word[frame + WORD + position * WORD] = value
        record += WORD
    shared = any_written and (overlap(spans, spans_end) or share_a_file(spans, spans_end))
    return min(shared, 0) if shared else record


def matches(array: int, record: int) -> int:
    rank = word[record + RANK]
    if word[array + OBJECT_TYPE] != word[STATE + NDARRAY] or int32[array + ARRAY_RANK] != rank:
        return 0
    if word[word[array + ARRAY_DTYPE] + DTYPE_CODES] & 0xFFFFFF != word[record + CODES]:
        return 0
    for axis in range(rank):
        if word[word[array + ARRAY_SHAPE] + axis * WORD] != word[record + SHAPE + axis * WORD]:
            return 0
        if word[word[array + ARRAY_STRIDES] + axis * WORD] != word[record + SHAPE + (rank + axis) * WORD]:
            return 0
    return not word[record + WRITTEN] or int32[array + ARRAY_FLAGS] & WRITEABLE


def overlap(spans: int, end: int) -> int:
    """Whether an array that is written shares bytes with another. They are met in order of address."""
    order = stack((end - spans) // SPAN)
    length = 0
    for span in range(spans, end, SPAN):
        if word[span + SPAN_START] < word[span + SPAN_END]:
            word[order + length] = span
            length += WORD
    sort_by_start(order, length)
    reach = 0
    written_reach = 0
    for entry in range(order, order + length, WORD):
        span = word[entry]
        if word[span + SPAN_START] < (reach if word[span + SPAN_WRITTEN] else written_reach):
            return 1
        if word[span + SPAN_END] > reach:
            reach = word[span + SPAN_END]
        if word[span + SPAN_WRITTEN]:
            written_reach = word[span + SPAN_END]
    return 0


def sort_by_start(order: int, length: int) -> None:
    """Shell's sort of the addresses of spans, which take `length` bytes."""
    gap = WORD
    while gap * 9 < length:
        gap = gap * 3 + WORD
    while gap > 0:
        for entry in range(order + gap, order + length, WORD):
            span = word[entry]
            place = entry
            while place - gap >= order and word[word[place - gap] + SPAN_START] > word[span + SPAN_START]:
                word[place] = word[place - gap]
                place -= gap
            word[place] = span
        gap = gap // (3 * WORD) * WORD


def share_a_file(spans: int, end: int) -> int:
    """Whether an array that is written maps the file of another, or -1. Python is asked only if it may."""
    borrowed = 0
    any_written = 0
    for span in range(spans, end, SPAN):
        if is_borrowed(word[span + SPAN_ARRAY]):
            borrowed += 1
            any_written |= word[span + SPAN_WRITTEN]
    if borrowed < 2 or not any_written:
        return 0
    arguments = PyTuple_New(2)
    if not arguments:
        return -1
    written = PyList_New(0)
    arrays = PyList_New(0)
    PyTuple_SetItem(arguments, 0, written)
    PyTuple_SetItem(arguments, 1, arrays)
    failed = 0 if written and arrays else 1
    for span in range(spans, end, SPAN):
        failed = failed or c_int(PyList_Append(arrays, word[span + SPAN_ARRAY]))
        if word[span + SPAN_WRITTEN]:
            failed = failed or c_int(PyList_Append(written, word[span + SPAN_ARRAY]))
    answer = 0 if failed else PyObject_CallObject(word[STATE + SHARE_A_FILE], arguments)
    shared = c_int(PyObject_IsTrue(answer)) if answer else -1
    Py_DecRef(answer)
    Py_DecRef(arguments)
    return shared


def is_borrowed(array: int) -> int:
    """Whether its memory may be something else than NumPy's own."""
    while word[array + OBJECT_TYPE] == word[STATE + NDARRAY]:
        array = word[array + ARRAY_BASE]
        if not array:
            return 0
    return 1


def execute(code: int, frame: int, caller: int, failure: int) -> int:
    """Run instructions. After a failure only releases and moves run, so that nothing leaks."""
    while word[code] != END:
        instruction = word[code]
        slot = frame + word[code + WORD] * WORD
        if instruction == ALLOCATE:
            if word[caller + LAUNCHES]:
                failure = failure or allocate_beside_queue(slot, word[code + 2 * WORD], caller)
            elif not failure:
                word[slot] = allocate(word[code + 2 * WORD])
                failure = 0 if word[slot] else OUT_OF_MEMORY
            code += 3 * WORD
        elif instruction == RELEASE:
            release_later(word[slot], caller)
            word[slot] = 0
            code += 2 * WORD
        elif instruction < MOVE:
            rest = code + 2 * WORD + 2 * WORD * word[code + WORD]
            failure = failure or invoke(instruction, code + 2 * WORD, word[code + WORD], rest, frame, caller)
            if instruction == DEFER:
                code = rest + word[rest + DEFERRED_LENGTH]
            else:
                code = rest + (2 * WORD + 2 * WORD * word[rest + WORD] if instruction == LAUNCH else WORD)
        elif instruction == MOVE:
            move(code + 2 * WORD, word[code + WORD], frame)
            code += 2 * WORD + 2 * WORD * word[code + WORD]
        elif instruction == READ:
            failure = failure or await_writes(word[frame + word[code + 2 * WORD] * WORD], caller)
            if not failure:
                word[slot] = 0
                memcpy(slot, value_of(code + 2 * WORD, frame), word[code + 4 * WORD])
            code += 5 * WORD
        elif instruction == GROW:
            rows = word[frame + word[code + 2 * WORD] * WORD] + 1
            nbytes = rows * word[code + 3 * WORD]
            if not failure and nbytes > word[word[slot] + CAPACITY]:
                failure = flush(caller) or grow(slot, nbytes)
            code += 4 * WORD
        elif instruction == LOOP:
            failure = failure or repeat(code, frame, caller)
            code += BODY + word[code + BODY_LENGTH] * WORD
        else:
            otherwise = code + THEN + word[code + THEN_LENGTH] * WORD
            failure = execute(
                code + THEN if value_of(code + WORD, frame) else otherwise, frame, caller, failure
            )
            code = otherwise + word[code + ELSE_LENGTH] * WORD
    word[caller + NEXT] = code + WORD
    return failure


def value_of(operand: int, frame: int) -> int:
    return word[frame + word[operand] * WORD] + word[operand + WORD]


def move(pairs: int, count: int, frame: int) -> None:
    held = stack(count)
    for position in range(count):
        source = frame + word[pairs + 2 * WORD * position + WORD] * WORD
        word[held + position * WORD] = word[source]
        word[source] = 0
    for position in range(count):
        word[frame + word[pairs + 2 * WORD * position] * WORD] = word[held + position * WORD]


def grow(slot: int, nbytes: int) -> int:
    if nbytes > word[word[slot] + CAPACITY]:
        block = handler_realloc(0, word[slot], nbytes + nbytes // 2)
        if not block:
            return OUT_OF_MEMORY
        word[slot] = block
    return 0


def repeat(loop: int, frame: int, caller: int) -> int:
    for index in range(value_of(loop + ROUNDS, frame)):
        word[frame + word[loop + INDEX] * WORD] = index
        failure = execute(loop + BODY, frame, caller, 0) or poll_clock(caller)
        if failure or not value_of(loop + GOING, frame):
            return failure
    return 0


def poll_clock(caller: int) -> int:
    """A round may take any time, in BLAS or in kernels too small to count, so only the clock can tell."""
    moment = now()
    if not word[caller + DEADLINE]:
        word[caller + DEADLINE] = moment + HOLD_NANOSECONDS
    if moment < word[caller + DEADLINE]:
        return 0
    word[caller + DEADLINE] = moment + POLL_NANOSECONDS
    return check_signals(caller)


def invoke(instruction: int, operands: int, count: int, rest: int, frame: int, caller: int) -> int:
    length = word[word[rest]] if instruction == RUN else count + 1
    values = stack(length)
    word[values] = 0
    for position in range(count):
        operand = operands + 2 * WORD * position
        word[values + WORD + position * WORD] = word[frame + word[operand] * WORD] + word[operand + WORD]
    if instruction == RUN:
        for position in range(count + 1, length):
            word[values + position * WORD] = 0
        return execute(word[rest] + WORD, values, caller, 0)
    if instruction == DEFER:
        return defer(rest, values + WORD, frame, caller)
    if word[caller + LAUNCHES] and not may_overtake(instruction, operands, count, rest, frame, caller):
        failure = flush(caller)
        if failure:
            return failure
    if instruction == LAUNCH:
        first = 0
        for phase in range(rest + 2 * WORD, rest + 2 * WORD + 2 * WORD * word[rest + WORD], 2 * WORD):
            failure = launch(word[rest], values + WORD, first, word[phase], word[phase + WORD], caller)
            if failure:
                return failure
            first += word[phase]
        return 0
    if instruction == SEQUENTIAL:
        failure = call(word[rest], values + WORD, caller)
        for position in range(count):
            operand = operands + 2 * WORD * position
            word[frame + word[operand] * WORD] = word[values + WORD + position * WORD] - word[operand + WORD]
        return failure
    if instruction == GUFUNC:
        word[STATE + RESTING] = 1
        call(word[rest], values + WORD, values + 4 * WORD, values + 8 * WORD, 0)
        return 0
    if word[rest] and not word[word[frame + word[rest] * WORD]]:
        return 0
    word[STATE + RESTING] = 1  # BLAS may want the cores
    return call_python(word[values + WORD], values + 2 * WORD, count - 1, caller)


def may_overtake(instruction: int, operands: int, count: int, rest: int, frame: int, caller: int) -> int:
    """Whether it is a check that passes, or a launch that has nothing to do with the deferred ones."""
    if instruction == HOST:
        condition = word[frame + word[rest] * WORD]
        return condition and not find_buffer(condition, caller) and not word[condition]
    for operand in range(operands, operands + 2 * WORD * count, 2 * WORD):
        if word[operand] and find_buffer(word[frame + word[operand] * WORD], caller):
            return 0
    return instruction == LAUNCH


# What a sequential kernel invokes.


def grow_from_kernel(words: int, count: int, parameters: int, caller: int) -> int:
    return grow(parameters + word[words] * WORD, word[words + WORD])


def call_from_kernel(words: int, count: int, parameters: int, caller: int) -> int:
    if word[caller + JOB]:
        return DECLINED
    return call_python(word[words], words + WORD, count - 1, caller) or poll_clock(caller)


def raise_from_kernel(words: int, count: int, parameters: int, caller: int) -> int:
    return call_from_kernel(words, count, parameters, caller)


def call_python(function: int, words: int, count: int, caller: int) -> int:
    """Call it directly: a ctypes callback would drop the exception of a signal that is pending."""
    if word[caller + THREAD_STATE]:
        PyEval_RestoreThread(word[caller + THREAD_STATE])
    arguments = PyTuple_New(count)
    failed = 0 if arguments else 1
    for position in range(count):
        number = 0 if failed else PyLong_FromLongLong(word[words + position * WORD])
        failed = not number or c_int(PyTuple_SetItem(arguments, position, number))
    result = 0 if failed else PyObject_CallObject(function, arguments)
    Py_DecRef(result)
    Py_DecRef(arguments)
    if word[caller + THREAD_STATE]:
        PyEval_SaveThread()
    return 0 if result else RAISED


def make_results(record: int, count: int, frame: int, failure: int) -> int:
    """Hand each result's memory to a new NumPy object, or free it."""
    results = PyTuple_New(count) if count != 1 and not failure else 0
    failure = failure or (count != 1 and not results)
    for position in range(count):
        data = word[frame + word[record] * WORD]
        result = 0 if failure else make_result(record, data, frame)
        if not result or word[record + AS_SCALAR]:
            release(data)
        failure = not result
        if count == 1:
            return result
        if result:
            PyTuple_SetItem(results, position, result)
        record += RESULT_SHAPE + 2 * WORD * word[record + RESULT_RANK]
    if failure:
        Py_DecRef(results)
        return 0
    return results


def make_result(record: int, data: int, frame: int) -> int:
    dtype = word[record + RESULT_DTYPE]
    if word[record + AS_SCALAR]:
        return call(word[STATE + NEW_SCALAR], data, dtype, 0)
    rank = word[record + RESULT_RANK]
    shape = stack(rank + 1)
    memcpy(shape, record + RESULT_SHAPE, rank * WORD)
    word[shape] += word[frame + word[record + LENGTH] * WORD]
    Py_IncRef(dtype)
    strides = record + RESULT_SHAPE + rank * WORD
    array = call(
        word[STATE + NEW_ARRAY], word[STATE + NDARRAY], dtype, rank, shape, strides, data, WRITEABLE, 0
    )
    if array:
        int32[array + ARRAY_FLAGS] |= OWNS_DATA
        word[array + ARRAY_HANDLER] = word[STATE + HANDLER]
        Py_IncRef(word[STATE + HANDLER])
    return array

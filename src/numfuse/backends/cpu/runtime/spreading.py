"""Shares the rounds of a sequential kernel's loop between cores. Native code: see the package's docstring.

The words of a request are the fields below, a span for each array that must be put back if a check fails, and
the parameters of the kernel that runs a range of rounds: its start, its stop, where it leaves some integers
that are summed over all ranges, and then its own.
"""

from numfuse.backends.cpu.runtime.calls import poll_clock
from numfuse.backends.cpu.runtime.layouts import DECLINED, RAISED, THREADS
from numfuse.backends.cpu.runtime.machine import (
    STATE,
    WORD,
    PyThread_get_thread_ident,
    address_of,
    call,
    fetch_add,
    free,
    malloc,
    memcpy,
    memset,
    now,
    stack,
    word,
)
from numfuse.backends.cpu.runtime.threads import CALLER_WORDS, JOB, WHILE_WAITING, WORTH_SHARING, launch
from numfuse.kernel.ir import TRIAL_WORDS
from numfuse.schedule.tasks import TASK_WORK

# ALONE rounds run first, on this core, and show how long the others will take.
ENTRY, ROUNDS, GRAIN, ALONE, TOTALS, TOTAL_COUNT, SPAN_COUNT, SPANS = range(0, 8 * WORD, WORD)
SPAN_BUFFER, SPAN_OFFSET, SPAN_BYTES, SPAN = range(0, 4 * WORD, WORD)
REQUEST, END, FIRST, STRIDE, CALLER, OWNER, FAILED, INTERRUPTED, JOB_BYTES = range(0, 9 * WORD, WORD)
LEFT, FORM, PHASE, BEGAN, USUAL, WINS = range(0, TRIAL_WORDS * WORD, WORD)
TRIAL_ROUNDS, MOST_WINS = 2048, 4
TASK_NANOSECONDS = 3000
LEAST_NANOSECONDS = WORTH_SHARING // TASK_WORK * TASK_NANOSECONDS
TASKS_PER_THREAD = 16
BYTES_PER_NANOSECOND = 2  # of the spans, for a loop to repay saving them


def spread_from_kernel(words: int, count: int, parameters: int, caller: int) -> int:
    end = words + count * WORD
    rounds = word[words + ROUNDS]
    alone = min(word[words + ALONE], rounds) if word[STATE + THREADS] > 1 else rounds
    memset(word[words + TOTALS], 0, word[words + TOTAL_COUNT] * WORD)
    if alone == rounds:
        return run_range(words, end, 0, rounds, caller, word[words + TOTALS])
    nanoseconds = 1 << 40
    if alone:
        began = now()
        failure = run_range(words, end, 0, alone, caller, word[words + TOTALS])
        if failure:
            return failure
        nanoseconds = (now() - began) * ((rounds - alone) * 16 // alone) // 16
    failure = share_rounds(words, end, alone, nanoseconds, caller)
    if failure != DECLINED:
        return failure
    return run_range(words, end, alone, rounds, caller, word[words + TOTALS])


def share_rounds(words: int, end: int, first: int, nanoseconds: int, caller: int) -> int:
    """If it declines, memory is as it was."""
    nbytes = copy_spans(words, 0, 0)
    if nanoseconds < LEAST_NANOSECONDS + nbytes // BYTES_PER_NANOSECOND:
        return DECLINED
    saved = malloc(nbytes + 1)
    if not saved:
        return DECLINED
    copy_spans(words, saved, 0)
    totals = stack(word[words + TOTAL_COUNT] + 1)
    memcpy(totals, word[words + TOTALS], word[words + TOTAL_COUNT] * WORD)
    grain = word[words + GRAIN]
    rest = word[words + ROUNDS] - first
    tasks = min(nanoseconds // TASK_NANOSECONDS, word[STATE + THREADS] * TASKS_PER_THREAD)
    stride = ((rest - 1) // (grain * tasks) + 1) * grain
    job = stack(JOB_BYTES // WORD)
    memset(job, 0, JOB_BYTES)
    word[job + REQUEST] = words
    word[job + END] = end
    word[job + FIRST] = first
    word[job + STRIDE] = stride
    word[job + CALLER] = caller
    word[job + OWNER] = PyThread_get_thread_ident()
    launcher = stack(CALLER_WORDS)
    memset(launcher, 0, CALLER_WORDS * WORD)
    word[launcher + WHILE_WAITING] = address_of(poll_job)
    work = nanoseconds // TASK_NANOSECONDS * TASK_WORK
    launch(address_of(run_share), job, 0, (rest - 1) // stride + 1, work, launcher)
    failure = RAISED if word[job + INTERRUPTED] else word[job + FAILED]
    if failure == DECLINED:
        copy_spans(words, saved, 1)
        memcpy(word[words + TOTALS], totals, word[words + TOTAL_COUNT] * WORD)
    free(saved)
    return failure


def copy_spans(words: int, saved: int, restores: int) -> int:
    """Returns their bytes. Without a place for them it only counts."""
    nbytes = 0
    for span in range(words + SPANS, words + SPANS + word[words + SPAN_COUNT] * SPAN, SPAN):
        start = word[span + SPAN_BUFFER] + word[span + SPAN_OFFSET]
        if restores:
            memcpy(start, saved + nbytes, word[span + SPAN_BYTES])
        elif saved:
            memcpy(saved + nbytes, start, word[span + SPAN_BYTES])
        nbytes += word[span + SPAN_BYTES]
    return nbytes


def run_share(job: int, task: int) -> int:
    words = word[job + REQUEST]
    start = word[job + FIRST] + task * word[job + STRIDE]
    stop = min(start + word[job + STRIDE], word[words + ROUNDS])
    caller = stack(CALLER_WORDS)
    word[caller + JOB] = job
    failure = poll_job(job) or run_range(words, word[job + END], start, stop, caller, word[words + TOTALS])
    if failure:
        word[job + FAILED] = failure
    return 0


def run_range(words: int, end: int, start: int, stop: int, caller: int, totals: int) -> int:
    given = words + SPANS + word[words + SPAN_COUNT] * SPAN
    parameters = stack((end - given) // WORD)
    memcpy(parameters, given, end - given)
    sums = stack(word[words + TOTAL_COUNT] + 1)
    word[parameters] = start
    word[parameters + WORD] = stop
    word[parameters + 2 * WORD] = sums
    failure = call(word[words + ENTRY], parameters, caller)
    for offset in range(0, 0 if failure else word[words + TOTAL_COUNT] * WORD, WORD):
        fetch_add(totals + offset, word[sums + offset])
    return failure


def poll_job(job: int) -> int:
    """Why the job should end, or 0. The thread that began it looks for signals."""
    is_owner = not word[job + INTERRUPTED] and PyThread_get_thread_ident() == word[job + OWNER]
    if is_owner and poll_clock(word[job + CALLER]):
        word[job + INTERRUPTED] = 1
        word[job + FAILED] = RAISED
    return word[job + FAILED]


def choose_from_kernel(words: int, count: int, parameters: int, caller: int) -> int:
    """Says which of a loop's two forms takes the next rounds. They give the same results.

    It times the usual form and the other, and lets the quicker run: for longer, the more often it wins.
    """
    trial = word[words]
    time = now()
    elapsed = time - word[trial + BEGAN]
    phase = word[trial + PHASE]
    word[trial + BEGAN] = time
    word[trial + PHASE] = (phase + 1) % 3
    word[trial + LEFT] = TRIAL_ROUNDS
    if phase == 1:
        word[trial + USUAL] = elapsed
        word[trial + FORM] = 1 - word[trial + FORM]
    if phase == 2:
        if elapsed * 8 < word[trial + USUAL] * 7:
            word[trial + WINS] = 0
        else:
            word[trial + FORM] = 1 - word[trial + FORM]
            word[trial + WINS] = min(word[trial + WINS] + 1, MOST_WINS)
        word[trial + LEFT] = TRIAL_ROUNDS * 8 << word[trial + WINS]
    return 0


def poll_from_kernel(words: int, count: int, parameters: int, caller: int) -> int:
    return poll_job(word[caller + JOB]) if word[caller + JOB] else poll_clock(caller)

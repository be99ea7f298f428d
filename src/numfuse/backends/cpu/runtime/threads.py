"""The thread pool. Native code: see the package's docstring.

Each thread has a queue of consecutive tasks, the same for each job so that its cache stays useful, and then
helps with the others'. The caller works too, and waits for tasks to be done, never for a worker to arrive.
"""

from numfuse.backends.cpu.runtime.layouts import (
    ALARM,
    ASLEEP,
    BUSY,
    CREDIT,
    DONE,
    EPOCH,
    FAILURE,
    KERNEL,
    LAST_JOB_TIME,
    PARAMETERS,
    QUEUE,
    QUEUE_COUNT,
    QUITTING,
    RAISED,
    RESTING,
    STARTED,
    THREAD,
    THREADS,
    WORKERS,
)
from numfuse.backends.cpu.runtime.machine import (
    CACHE_LINE,
    STATE,
    WORD,
    PyErr_CheckSignals,
    PyEval_RestoreThread,
    PyEval_SaveThread,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_release_lock,
    address_of,
    c_int,
    call,
    exchange,
    fetch_add,
    join_thread,
    now,
    pause,
    shared,
    start_thread,
    word,
    yield_core,
)
from numfuse.schedule.tasks import TASK_WORK

SPIN_NANOSECONDS = 200_000  # how long a worker expects another job; waking it takes a tenth of that
WORTH_SHARING = 3 * TASK_WORK  # less is done sooner than its data can move between cores
WORTH_MOVING = 12 * TASK_WORK  # even if the launches before and after it use its data on one core
WORTH_WAKING = 16 * TASK_WORK  # in one job, or in a quick succession of them
WORK_BETWEEN_SIGNALS = 4096 * TASK_WORK
SHARES, MOST_CLAIMED = 6, 16  # a claim takes one in so many of a queue's tasks, up to a limit
# A caller's record: its Python thread state while it has let go of the GIL, and the work since it had it.
THREAD_STATE, UNPOLLED, TASK_SIZE = 0, WORD, 2 * WORD
JOB = 5 * WORD  # that of `spreading`, if the caller runs a share of one
WHILE_WAITING = 6 * WORD  # a function of the parameters, or 0
LAUNCHES = 7 * WORD  # the queue of those that are deferred, or 0
UNSHARED = 8 * WORD  # the work of the launches that were too small to share, since the last that was not
CALLER_WORDS = 9


def launch(kernel: int, parameters: int, first: int, tasks: int, work: int, caller: int) -> int:
    """Run `tasks` tasks from `first` on. Returns why it failed, or 0."""
    word[caller + TASK_SIZE] = work // tasks
    threads = min(tasks, word[STATE + THREADS])
    least = min(WORTH_SHARING + 2 * word[caller + UNSHARED], WORTH_MOVING)
    word[caller + UNSHARED] = word[caller + UNSHARED] + work if work < WORTH_SHARING else 0
    if threads > 1 and work >= least and not exchange(STATE + BUSY, 1):
        failure = share(kernel, parameters, first, tasks, threads, work, caller)
        shared[STATE + BUSY] = 0
        return failure
    for task in range(first, first + tasks):
        failure = call(kernel, parameters, task) or poll_signals(caller)
        if failure:
            return failure
    return 0


def poll_signals(caller: int) -> int:
    word[caller + UNPOLLED] += word[caller + TASK_SIZE]
    if word[caller + UNPOLLED] < WORK_BETWEEN_SIGNALS or not word[caller + THREAD_STATE]:
        return 0
    word[caller + UNPOLLED] = 0
    return check_signals(caller)


def check_signals(caller: int) -> int:
    """Run Python's signal handlers. Afterwards the caller has let go of the GIL."""
    if word[caller + THREAD_STATE]:
        PyEval_RestoreThread(word[caller + THREAD_STATE])
    raised = c_int(PyErr_CheckSignals())
    word[caller + THREAD_STATE] = PyEval_SaveThread()
    return RAISED if raised else 0


def share(kernel: int, parameters: int, first: int, tasks: int, threads: int, work: int, caller: int) -> int:
    word[STATE + DONE] = 0
    word[STATE + KERNEL] = kernel
    word[STATE + PARAMETERS] = parameters
    word[STATE + QUEUE_COUNT] = threads
    word[STATE + FAILURE] = 0
    word[STATE + RESTING] = 0
    for thread in range(threads):
        # The next task and the end share a word, so that one atomic addition claims a task or finds none.
        end = first + tasks * (thread + 1) // threads
        shared[worker(thread) + QUEUE] = (end << 32) + first + tasks * thread // threads
    fetch_add(STATE + EPOCH, 1)
    if now() - word[STATE + LAST_JOB_TIME] > SPIN_NANOSECONDS:
        word[STATE + CREDIT] = 0
    word[STATE + CREDIT] = min(word[STATE + CREDIT] + work, WORTH_WAKING)
    if word[STATE + CREDIT] == WORTH_WAKING:
        wake_workers(threads)
    run_tasks(0, caller)
    spins = 0
    while shared[STATE + DONE] != tasks:
        spins += 1
        if spins > 2000:  # the worker may be waiting for this very core
            yield_core()
            if word[caller + WHILE_WAITING]:
                call(word[caller + WHILE_WAITING], parameters)
        pause()
    word[STATE + LAST_JOB_TIME] = now()
    return word[STATE + FAILURE]


def run_tasks(me: int, caller: int) -> None:
    """The job cannot end while we hold one of its tasks, so it is read only after a claim."""
    done = 0
    queues = word[STATE + QUEUE_COUNT]
    for step in range(queues):
        queue = worker((me + step) % queues) + QUEUE
        while tasks_left(word[queue]):
            # A claim waits for all earlier stores, so it takes several tasks while many are left.
            claimed = min(tasks_left(word[queue]) // SHARES + 1, MOST_CLAIMED)
            ticket = fetch_add(queue, claimed)
            first = ticket & 0xFFFFFFFF
            for task in range(first, first + min(claimed, tasks_left(ticket))):
                done += 1
                if not word[STATE + FAILURE]:
                    failure = call(word[STATE + KERNEL], word[STATE + PARAMETERS], task)
                    if caller and not failure:
                        failure = poll_signals(caller)
                    if failure:
                        word[STATE + FAILURE] = failure
    if done:
        fetch_add(STATE + DONE, done)


def tasks_left(ticket: int) -> int:
    return (ticket >> 32) - min(ticket & 0xFFFFFFFF, ticket >> 32)


def worker(number: int) -> int:
    return STATE + WORKERS + number * 2 * CACHE_LINE


def wake_workers(threads: int) -> None:
    for number in range(1, threads):
        record = worker(number)
        if number > word[STATE + STARTED]:
            if not word[record + ALARM]:
                word[record + ALARM] = PyThread_allocate_lock()
                PyThread_acquire_lock(word[record + ALARM], 1)
            if not start_thread(record + THREAD, address_of(serve), number):
                return  # the threads that there are will do its tasks
            word[STATE + STARTED] = number
        elif shared[record + ASLEEP] and exchange(record + ASLEEP, 0):
            PyThread_release_lock(word[record + ALARM])


def serve(me: int) -> None:
    record = worker(me)
    while 1:
        epoch = shared[STATE + EPOCH]
        if word[STATE + QUITTING]:
            return
        if me < word[STATE + QUEUE_COUNT]:
            run_tasks(me, 0)
        deadline = now() + SPIN_NANOSECONDS
        spins = 0
        while (
            shared[STATE + EPOCH] == epoch and not word[STATE + RESTING] and (spins % 32 or now() < deadline)
        ):
            spins += 1
            pause()
        if shared[STATE + EPOCH] == epoch or me >= word[STATE + THREADS]:
            exchange(record + ASLEEP, 1)
            # A job may have come meanwhile. Whoever clears the flag first decides whether the alarm rings.
            if shared[STATE + EPOCH] == epoch or not exchange(record + ASLEEP, 0):
                PyThread_acquire_lock(word[record + ALARM], 1)


def stop_workers() -> None:
    """End the workers. The next job that is worth it starts new ones."""
    if exchange(STATE + BUSY, 1):
        return
    word[STATE + QUITTING] = 1
    fetch_add(STATE + EPOCH, 1)
    wake_workers(word[STATE + STARTED] + 1)
    for number in range(1, word[STATE + STARTED] + 1):
        join_thread(word[worker(number) + THREAD])
    word[STATE + STARTED] = 0
    word[STATE + QUITTING] = 0
    shared[STATE + BUSY] = 0

"""Command buffers, submitted in order. A timeline semaphore counts those that have finished."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

from numfuse.backends.vulkan.api import chain, check, create, ffi, lib, new
from numfuse.signals import Finalizer

_MOST_IN_FLIGHT = 256
_WAIT_NANOSECONDS = 100_000_000  # between two looks for an interrupt
_DEVICE = lib.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | lib.VK_PIPELINE_STAGE_TRANSFER_BIT
_WRITES = lib.VK_ACCESS_SHADER_WRITE_BIT | lib.VK_ACCESS_TRANSFER_WRITE_BIT
_READS = lib.VK_ACCESS_SHADER_READ_BIT | lib.VK_ACCESS_TRANSFER_READ_BIT
_TO_DEVICE = new("MemoryBarrier", srcAccessMask=_WRITES, dstAccessMask=_READS | _WRITES)
_TO_HOST = new("MemoryBarrier", srcAccessMask=_WRITES, dstAccessMask=lib.VK_ACCESS_HOST_READ_BIT)
_ONCE = new("CommandBufferBeginInfo", flags=lib.VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT)
_AGAIN = new("CommandBufferBeginInfo", flags=lib.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT)


def barrier(commands: Any, for_host: bool = False) -> None:
    """What follows sees all that came before, in earlier command buffers too."""
    stage, memory = (lib.VK_PIPELINE_STAGE_HOST_BIT, _TO_HOST) if for_host else (_DEVICE, _TO_DEVICE)
    lib.vkCmdPipelineBarrier(commands, _DEVICE, stage, 0, 1, memory, 0, ffi.NULL, 0, ffi.NULL)


class Queue:
    def __init__(self, device: Any, family: int) -> None:
        self._device = device
        self._queue = ffi.new("VkQueue *")
        lib.vkGetDeviceQueue(device, family, 0, self._queue)
        resettable = lib.VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT
        pool_info = new("CommandPoolCreateInfo", flags=resettable, queueFamilyIndex=family)
        pool = create("CommandPool", lib.vkCreateCommandPool, device, pool_info)
        self._allocation = new("CommandBufferAllocateInfo", commandPool=pool, commandBufferCount=1)
        timeline = new("SemaphoreTypeCreateInfo", semaphoreType=lib.VK_SEMAPHORE_TYPE_TIMELINE)
        semaphore = create(
            "Semaphore", lib.vkCreateSemaphore, device, chain(new("SemaphoreCreateInfo"), timeline)
        )
        self.submitted = 0
        self._finished = 0
        self._spent: deque[tuple[int, Any]] = deque()  # command buffers, each free once the count gets there
        self._dropped: list[Any] = []  # those of recordings that are gone
        # Made once, since filling in structures takes longer than submitting.
        self._semaphore, self._count = ffi.new("VkSemaphore *", semaphore), ffi.new("uint64_t *")
        self._commands = ffi.new("VkCommandBuffer *")
        self._signal = new(
            "TimelineSemaphoreSubmitInfo", signalSemaphoreValueCount=1, pSignalSemaphoreValues=self._count
        )
        self._submission = new(
            "SubmitInfo",
            pNext=self._signal,
            commandBufferCount=1,
            pCommandBuffers=self._commands,
            signalSemaphoreCount=1,
            pSignalSemaphores=self._semaphore,
        )
        self._waiting = new(
            "SemaphoreWaitInfo", semaphoreCount=1, pSemaphores=self._semaphore, pValues=self._count
        )

    def run(self, fill: Callable[[Any], None]) -> None:
        commands = self._recorded(fill, _ONCE)
        self._submit(commands)
        self._spent.append((self.submitted, commands))

    def record(self, fill: Callable[[Any], None]) -> Callable[[], None]:
        commands = self._recorded(fill, _AGAIN)

        def replay() -> None:
            self._submit(commands)

        vars(replay)["keeper"] = Finalizer(self._dropped.append, commands)
        return replay

    def _recorded(self, fill: Callable[[Any], None], usage: Any) -> Any:
        while self._dropped:
            self._spent.append((self.submitted, self._dropped.pop()))
        if self._spent and self.reached(self._spent[0][0]):
            commands = self._spent.popleft()[1]
        else:
            check(lib.vkAllocateCommandBuffers(self._device, self._allocation, self._commands))
            commands = self._commands[0]
        check(lib.vkBeginCommandBuffer(commands, usage))
        fill(commands)
        check(lib.vkEndCommandBuffer(commands))
        return commands

    def _submit(self, commands: Any) -> None:
        if self.submitted - self._finished > _MOST_IN_FLIGHT:
            self.wait(self.submitted - _MOST_IN_FLIGHT // 2)
        self._commands[0], self._count[0] = commands, self.submitted + 1
        self.submitted += 1  # first, as a signal handler may raise as soon as the call returns
        if result := lib.vkQueueSubmit(self._queue[0], 1, self._submission, ffi.NULL):
            self.submitted -= 1
            check(result)

    def reached(self, count: int) -> bool:
        if count > self._finished:
            check(lib.vkGetSemaphoreCounterValue(self._device, self._semaphore[0], self._count))
            self._finished = self._count[0]
        return count <= self._finished

    def wait(self, count: int) -> None:
        while count > self._finished:
            self._count[0] = count
            result = lib.vkWaitSemaphores(self._device, self._waiting, _WAIT_NANOSECONDS)
            check(result)
            if result != lib.VK_TIMEOUT:
                self._finished = count

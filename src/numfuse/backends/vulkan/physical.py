"""What a Vulkan device offers, and the logical device made from that."""

from __future__ import annotations

from typing import Any

from numfuse.backends.vulkan.api import chain, create, ffi, lib, listed, new
from numfuse.backends.vulkan.emitter import Dialect
from numfuse.backends.vulkan.spirv import Capability, Mode
from numfuse.lower.target import Target

VERSION = 1 << 22 | 3 << 12  # 1.3
_FMA = b"VK_KHR_shader_fma"
_FMA_FEATURES = 1000579000
_MOST_PUSH_WORDS = 32


class Physical:
    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self._properties = [
            new(f"PhysicalDevice{name}")
            for name in ("Properties2", "Vulkan11Properties", "Vulkan12Properties")
        ]
        self._features = _feature_structures()
        self._memory = ffi.new("VkPhysicalDeviceMemoryProperties *")
        lib.vkGetPhysicalDeviceProperties(handle, ffi.addressof(self._properties[0], "properties"))
        self.properties = self._properties[0].properties
        self.model: str = ffi.string(self.properties.deviceName).decode(errors="replace")
        if self.properties.apiVersion < VERSION:
            return
        extensions = listed("ExtensionProperties", lib.vkEnumerateDeviceExtensionProperties, handle, ffi.NULL)
        offers_fma = any(ffi.string(each.extensionName) == _FMA for each in extensions)
        # Newer than the bindings: sType, pNext, and then a flag each for float16, float32 and float64.
        self._fma = ffi.new("uint32_t[8]", [_FMA_FEATURES])
        lib.vkGetPhysicalDeviceProperties2(handle, chain(*self._properties))
        lib.vkGetPhysicalDeviceFeatures2(handle, chain(*self._features, *[self._fma] * offers_fma))
        lib.vkGetPhysicalDeviceMemoryProperties(handle, self._memory)

    @property
    def lacks(self) -> str | None:
        """What it would need to run our kernels."""
        if self.properties.apiVersion < VERSION:
            return "Vulkan 1.3"
        if not self._features[0].features.shaderInt64:
            return "64-bit integers"
        if not self._properties[1].subgroupSupportedOperations & lib.VK_SUBGROUP_FEATURE_SHUFFLE_BIT:
            return "subgroup shuffles"
        return None if self._queue_families() else "a compute queue"

    def _queue_families(self) -> list[int]:
        families = listed("QueueFamilyProperties", lib.vkGetPhysicalDeviceQueueFamilyProperties, self.handle)
        return [k for k, family in enumerate(families) if family.queueFlags & lib.VK_QUEUE_COMPUTE_BIT]

    @property
    def driver(self) -> str:
        about = self._properties[2]
        return " ".join(
            ffi.string(text).decode(errors="replace") for text in (about.driverName, about.driverInfo)
        )

    @property
    def largest_allocation(self) -> int:
        return self._properties[1].maxMemoryAllocationSize

    @property
    def dialect(self) -> Dialect:
        base, v11, v12, _ = self._features
        has_float64 = base.features.shaderFloat64
        offered = {
            Capability.Float64: has_float64,
            Capability.StorageBuffer16BitAccess: v11.storageBuffer16BitAccess,
            Capability.StorageBuffer8BitAccess: v12.storageBuffer8BitAccess,
            Capability.FMAKHR: self._fma[5] and (self._fma[6] or not has_float64),
        }
        controls = []
        for mode in (Mode.SignedZeroInfNanPreserve, Mode.DenormPreserve, Mode.RoundingModeRTE):
            about = self._properties[2]
            widths = [bits for bits in (32, 64) if getattr(about, f"shader{mode.name}Float{bits}")]
            rule = {
                Mode.DenormPreserve: about.denormBehaviorIndependence,
                Mode.RoundingModeRTE: about.roundingModeIndependence,
            }
            if len(widths) == 2 or rule.get(mode) != lib.VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE:
                controls += [(mode, bits) for bits in widths]
        push_words = min(self.properties.limits.maxPushConstantsSize // 8, _MOST_PUSH_WORDS)
        return Dialect(push_words, frozenset(name for name, has in offered.items() if has), tuple(controls))

    @property
    def target(self) -> Target:
        limits = self.properties.limits
        most = min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0], 1024)
        subgroup = self._properties[1].subgroupSize
        return Target(self.dialect.features, subgroup=subgroup, workgroup=1 << most.bit_length() - 1)

    def memory_type(self, allowed: int, *preferences: int) -> int:
        """The first type with the flags of the earliest preference. Drivers list the better ones first."""
        types = [(k, self._memory.memoryTypes[k].propertyFlags) for k in range(self._memory.memoryTypeCount)]
        return next(
            k for wanted in preferences for k, flags in types if allowed >> k & 1 and flags & wanted == wanted
        )

    @property
    def memory(self) -> int:
        """Bytes in the heap that arrays live in."""
        kind = self._memory.memoryTypes[self.memory_type(-1, lib.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0)]
        return self._memory.memoryHeaps[kind.heapIndex].size

    def open(self) -> tuple[Any, int]:
        """A device with one queue, and that queue's family."""
        optional, family = self.dialect.optional, self._queue_families()[0]
        base, v11, v12, v13 = wanted = _feature_structures()
        base.features.shaderInt64 = v12.bufferDeviceAddress = v12.timelineSemaphore = (
            v13.computeFullSubgroups
        ) = True
        base.features.shaderFloat64 = Capability.Float64 in optional
        v11.storageBuffer16BitAccess = Capability.StorageBuffer16BitAccess in optional
        v12.storageBuffer8BitAccess = Capability.StorageBuffer8BitAccess in optional
        names = [ffi.new("char[]", _FMA)] * (Capability.FMAKHR in optional)
        priority, extensions = ffi.new("float[]", [1.0]), ffi.new("char *[]", names)
        queue = new("DeviceQueueCreateInfo", queueFamilyIndex=family, queueCount=1, pQueuePriorities=priority)
        info = new(
            "DeviceCreateInfo",
            queueCreateInfoCount=1,
            pQueueCreateInfos=queue,
            enabledExtensionCount=len(names),
            ppEnabledExtensionNames=extensions,
        )
        return create(
            "Device", lib.vkCreateDevice, self.handle, chain(info, *wanted, *[self._fma] * len(names))
        ), family


def _feature_structures() -> list[Any]:
    return [
        new("PhysicalDeviceFeatures2"),
        *(new(f"PhysicalDeviceVulkan1{minor}Features") for minor in (1, 2, 3)),
    ]

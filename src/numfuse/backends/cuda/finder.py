"""The NVIDIA GPUs that can run our PTX, numbered as CUDA numbers them."""

import functools

from cuda.bindings import driver as cu

from numfuse.backends.cuda.api import checked
from numfuse.backends.cuda.driver import CudaDriver
from numfuse.backends.cuda.emitter import OLDEST, target_for
from numfuse.backends.gpu.driver import Description
from numfuse.backends.gpu.errors import DeviceError


def find_devices() -> list[Description]:
    try:
        checked(cu.cuInit(0))
    except DeviceError as error:
        raise DeviceError(f"{error}. Check that nvidia-smi lists a GPU.") from None
    except RuntimeError:  # the bindings could not load the library
        raise DeviceError(
            "no CUDA driver was found. Install NVIDIA's driver; no toolkit is needed."
        ) from None
    found = [
        described for number in range(checked(cu.cuDeviceGetCount())) if (described := _describe(number))
    ]
    if not found:
        raise DeviceError("no NVIDIA GPU is of the Turing generation or later. Try device='vulkan'.")
    return found


def _describe(number: int) -> Description | None:
    device = checked(cu.cuDeviceGet(number))

    def attribute(name: str) -> int:
        return checked(
            cu.cuDeviceGetAttribute(getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device)
        )

    capability = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
    if capability < OLDEST:
        return None
    version = checked(cu.cuDriverGetVersion())
    features = {
        "compute capability": "{}.{}".format(*capability),
        "multiprocessors": attribute("MULTIPROCESSOR_COUNT"),
        "driver": f"CUDA {version // 1000}.{version % 1000 // 10}",
        "float64": True,
        "matrix units": "; ".join(map(str, target_for(capability).matrices)),
    }
    return Description(
        f"cuda:{number}",
        checked(cu.cuDeviceGetName(256, device)).partition(b"\0")[0].decode(),
        "integrated" if attribute("INTEGRATED") else "discrete",
        checked(cu.cuDeviceTotalMem(device)),
        features,
        functools.partial(CudaDriver, device, version, capability),
    )

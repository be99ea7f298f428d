"""Any GPU, through SPIR-V and Vulkan 1.3."""

"""What the GPU backends share. A backend adds a `Machine`, which emits code, and a `Driver`."""

"""What the GPU backends share. A backend adds a `Machine`, which spells code, and a `Driver`."""

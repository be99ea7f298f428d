"""All that depends on the version of Python: reading bytecode, adding hooks, stopping and resuming it."""

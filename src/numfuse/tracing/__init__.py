"""`jit`: sees what a function does, and replays it behind guards or records it on each call."""

"""The parts of record mode, which runs the user's Python on every call and fuses its large operations."""

"""The native runtime: allocator, thread pool and call path.

`allocator`, `threads` and `calls` are never run by Python. They are written in the small subset of it that
`translator` turns into LLVM IR, and `loader` compiles them when numfuse is imported.
"""

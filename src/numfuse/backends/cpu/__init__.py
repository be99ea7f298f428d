"""The CPU backend: LLVM code generation and a small native runtime."""

"""Derivatives and batching, graph to graph.

A transformation runs its function on lazy arrays, walks the nodes that were recorded meanwhile, and records
new ones in the same recorder. So transformations nest, and compose with `jit`, without knowing of each other.
"""

"""Turns a trace on datasets into a plan: shared work, and passes over the rows. In order:

- `splitting`, with `lifting`: the shared graph, and the graph of one row of each dataset
- `unrolling`: a row's short axes become single values
- `collapse`: sums of polynomials are made from moments
- `terms`: what depends on the data alone is cached
- `batching`: the graph of one row becomes that of a block
"""

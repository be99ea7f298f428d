"""The graph: pure array operations, with sizes that may be symbols."""

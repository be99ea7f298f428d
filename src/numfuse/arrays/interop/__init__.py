"""Shares the memory of lazy arrays with other libraries, in both directions."""

"""The kernel IR: structured, typed and in SSA form."""

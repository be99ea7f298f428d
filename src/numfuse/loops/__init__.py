"""Graph-to-graph passes over loops and branches. Each takes the whole program, as a region, and gives one."""

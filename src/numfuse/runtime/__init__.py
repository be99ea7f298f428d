"""From a graph to a call: the pipeline of passes with its cache of plans, then linking and execution."""

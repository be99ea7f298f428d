"""From a graph to loop nests: what is stored, what is fused, and in which order it runs."""

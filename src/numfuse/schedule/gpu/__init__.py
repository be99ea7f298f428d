"""The scheduling passes that only a GPU needs: thread mappings, products, sorts, scatters and launches."""

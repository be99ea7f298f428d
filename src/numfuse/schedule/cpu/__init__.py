"""The scheduling passes that only a CPU needs: packets, transposes, tile fusion and launches."""

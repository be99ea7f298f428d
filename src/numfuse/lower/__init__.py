"""Scheduled loop nests to kernel IR."""

"""Turns the loops and branches that a trace meets into regions, so that each is traced once."""

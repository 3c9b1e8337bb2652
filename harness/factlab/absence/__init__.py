"""Memories that are asked about entities which they never stored."""

"""Validation, threads, memory limits, files and serialization, for every package."""

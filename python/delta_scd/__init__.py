"""Runs `scd` from Python."""

"""Measures the built-in judge on real conversations. See docs/internals/verdicts.md."""

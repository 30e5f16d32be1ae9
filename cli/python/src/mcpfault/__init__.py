"""Runs an mcpfault experiment around some Python code. In a test, use the `mcpfault` fixture."""

from .run import Result, Run, RunError, Start

__all__ = ["Result", "Run", "RunError", "Start"]

"""The benchmarks. `make bench` runs them, and writes their tables into docs/internals/performance.md."""

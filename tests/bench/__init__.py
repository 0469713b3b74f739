"""Measures Roadstead on a sandbox. See docs/performance.md."""

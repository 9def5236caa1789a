"""The measurements behind docs/performance.md. Linux only."""

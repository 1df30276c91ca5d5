"""Real gates, databases and load, for the tests and the benchmarks."""

"""Benchmarks on the lab. They print figures, and never run as tests."""

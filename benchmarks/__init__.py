"""Times tokendraw beside its peers. Run `python -m benchmarks` in the repository's root."""

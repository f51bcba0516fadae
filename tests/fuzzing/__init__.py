"""The differential fuzzer: `python -m fuzzing --help`, from the tests directory."""

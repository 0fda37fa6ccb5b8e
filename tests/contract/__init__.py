"""One set of tests, which holds the simulation's fakes to the real services."""

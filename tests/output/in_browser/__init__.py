"""The tests that need a browser. This is a package, so that they can share one and then close it."""

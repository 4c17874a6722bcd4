"""From a loss to the calls that undo it, and the test that they grant nothing more."""

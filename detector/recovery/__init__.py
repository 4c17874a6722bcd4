"""From a loss to the calls that undo it, and the test that they grant nothing more.

1. `survey.py` reads the ledger: the run that made the loss (`run.py`), what must come back with it
   (`undo.py`, `suspects.py`), and what was held before (`baseline.py`). `calls.py` builds each
   call, and the result is a `RestorePlan`, which travels in the incident's JSON.
2. `planner.py` decides each call on a `State`: the ledger's, or for `restore`, what AWS reports.
3. `way_back.py` words those decisions for an alert, and `commands.py` writes them for a shell.
"""

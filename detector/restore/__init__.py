"""`detector restore`: the only code that undoes a loss in AWS, with its user's credentials."""

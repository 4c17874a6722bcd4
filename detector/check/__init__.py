"""`detector check`: what AWS would refuse in a change, and what access it takes away."""

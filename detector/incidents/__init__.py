"""Operations on stored incidents: append, recompute, reconcile, expire and resolve."""

"""A regular package, so that no installed `tests` hides it from the processes that tests start."""

"""The benchmark of the supervised learner."""

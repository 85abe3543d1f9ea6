"""The supervised learner's network, which is the lookup paper's."""

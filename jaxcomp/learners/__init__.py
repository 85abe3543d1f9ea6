"""Learners: each describes one run through `jaxcomp.protocol.Learner`."""

"""Advantage actor-critic: the learner, and the driver of its fused kernel."""

from jaxcomp.learners.a2c.learner import A2C

__all__ = ["A2C"]

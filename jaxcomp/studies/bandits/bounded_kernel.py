"""The bounded agent on the A2C kernel, which plays each draw of the weights. XLA draws them, and steps."""

from jaxcomp.kernels.agent import gradient, kernel
from jaxcomp.protocol import Kernel
from jaxcomp.studies.bandits.bounded import BoundedA2C
from jaxcomp.support.overrides import require_stock_training


def build(learner: BoundedA2C, platform: str, requested: bool) -> Kernel:
    require_stock_training(learner, BoundedA2C)
    kernel.require_cpu(platform)
    return gradient.trainer(learner, kernel.constants(learner, requested))

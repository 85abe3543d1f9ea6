"""The kernel for `Evolution`: its member's, on all members of all runs at once."""

from jaxcomp.agents.evolution import Evolution
from jaxcomp.kernels.choose import kernel_for
from jaxcomp.protocol import Kernel
from jaxcomp.support.compiler import Thorough
from jaxcomp.support.overrides import require_stock_training


def build(learner: Evolution, platform: str, requested: bool) -> Kernel:
    require_stock_training(learner, Evolution)
    kernel = kernel_for(learner.member, platform, requested)
    return Thorough(learner.trainer(kernel)) if isinstance(kernel, Thorough) else learner.trainer(kernel)

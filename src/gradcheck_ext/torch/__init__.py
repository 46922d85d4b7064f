"""PyTorch: a check of a whole module, and replacements for torch.autograd's checkers."""

from ._gradcheck import GradcheckError, gradcheck, gradgradcheck
from ._module import check_module

__all__ = ["GradcheckError", "check_module", "gradcheck", "gradgradcheck"]

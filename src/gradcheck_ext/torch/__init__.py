"""PyTorch: a check of a whole module, and replacements for torch.autograd's checkers."""

"""torch.autograd as the claim."""

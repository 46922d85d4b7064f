"""Recording and replaying PyTorch's ops and modules."""

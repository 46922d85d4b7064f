"""Checks hand-written gradients at their real size and in their real precision."""

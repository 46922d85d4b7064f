"""Recording and replaying JAX's custom derivatives."""

"""check_module on a model that is spread over a process group."""

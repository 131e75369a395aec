"""Tasks: the targets of a fit, with their loss and their validation metric."""

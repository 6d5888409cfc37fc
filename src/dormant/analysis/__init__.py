"""What the rules share: whom to blame on a stack, what to call things, and what source says."""

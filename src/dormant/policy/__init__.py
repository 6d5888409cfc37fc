"""Which findings the user wants: selected rules, ignore comments and baselines."""

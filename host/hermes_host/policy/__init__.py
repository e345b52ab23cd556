"""Config, selectors, budgets and the gate. No I/O but reading the config."""

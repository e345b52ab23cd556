"""Child processes that never outlive the host."""

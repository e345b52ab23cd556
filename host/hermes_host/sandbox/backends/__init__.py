"""The mechanisms that enforce a sandbox's plan, and the choice among them."""

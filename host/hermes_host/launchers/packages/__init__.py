"""Adds packages to a local kernel, without changing its interpreter's installation."""

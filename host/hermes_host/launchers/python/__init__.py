"""Finds the interpreter that a local kernel runs on, and asks it about itself."""

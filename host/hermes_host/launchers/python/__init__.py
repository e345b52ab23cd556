"""Which interpreter a local kernel runs on, and the packages that are added to it."""

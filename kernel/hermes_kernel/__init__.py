"""What runs beside the user's code. The host believes nothing that this package tells it."""

"""What runs on the far side, around the relay. It uses the same sandboxes as a local kernel."""

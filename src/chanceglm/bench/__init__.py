"""The solver benchmark."""

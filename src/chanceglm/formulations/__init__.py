"""The three papers as Problems, and separation detection."""

"""Checks for the backends, families and laws that users write."""

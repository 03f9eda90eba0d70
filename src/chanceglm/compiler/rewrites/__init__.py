"""The rows and cones that stand for each kind of declared term and constraint."""

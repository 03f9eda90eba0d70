"""Problems, their solutions, and the checks between the two."""

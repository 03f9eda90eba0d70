"""Linear programs through SciPy and HiGHS."""

"""The linear algebra that solvers share: the KKT system, small quadratic programs and least squares."""

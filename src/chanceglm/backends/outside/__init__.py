"""What the backends on outside solvers share: further attempts, sequential quadratic steps and a child process."""

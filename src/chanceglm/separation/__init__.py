"""Separation in binomial, multinomial and Poisson models: its detection, and its linear program."""

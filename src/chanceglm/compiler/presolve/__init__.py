"""The change of variables that brings a program's numbers to about 1."""

"""What users write: expressions, random rows, events, constraints and objectives."""

"""What a solution says about the data: summaries and standard errors."""

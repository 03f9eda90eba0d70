"""Cross-entropy search on a Program."""

"""What `doctor` and the audit ask. Nothing here writes."""

"""What a memo's sessions have done to a node's files: kept aside, merged, landed, committed and undone."""

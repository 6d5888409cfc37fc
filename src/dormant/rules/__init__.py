"""What dormant reports: the rules and their texts, findings, and which findings to keep."""

"""The operator: decrypts sums, bills, clusters and serves the dashboard."""

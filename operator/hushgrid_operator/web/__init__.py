"""The operator's HTTP service: a JSON API, CSV exports, metrics and the dashboard."""

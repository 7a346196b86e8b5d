"""Finished runs and alerts, pushed to HTTP endpoints."""

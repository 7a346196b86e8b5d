"""The lake: its tables, and the steps that fill bronze, silver and gold."""

"""Tables for BI tools: kept current in a SQL database, or written to files."""

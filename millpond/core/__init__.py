"""What every other package shares: config, errors, users' tables, pages, the Spark session."""

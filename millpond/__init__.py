"""Manufacturing analytics on Spark and Delta Lake."""

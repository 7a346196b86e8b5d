"""The same sources on a Spark DataFrame. Spark only picks and groups rows for shared functions."""

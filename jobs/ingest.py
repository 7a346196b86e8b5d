"""`millpond ingest` for spark-submit and Databricks jobs. It takes the command's arguments."""

import sys

from millpond.cli.main import main

main(["ingest", *sys.argv[1:]])

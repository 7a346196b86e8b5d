"""`millpond export` for spark-submit and Databricks jobs. It takes the command's arguments."""

import sys

from millpond.cli.main import main

main(["export", *sys.argv[1:]])

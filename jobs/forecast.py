"""`millpond forecast` for spark-submit and Databricks jobs. It takes the command's arguments."""

import sys

from millpond.cli.main import main

main(["forecast", *sys.argv[1:]])

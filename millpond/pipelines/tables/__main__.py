"""Print the reference page of the tables, from their declarations."""

from millpond.pipelines.tables import all_tables

print("# Tables\n\nTimes are in UTC. `make docs` writes this page from the tables' declarations.")
for table in all_tables().values():
    key = f" Key: {', '.join(f'`{name}`' for name in table.key)}." if table.key else ""
    print(f"\n## {table.name}\n\n{table.comment}{key}\n")
    print("| Column | Type | Meaning |\n|---|---|---|")
    for column, field in zip(table.columns, table.spark_schema, strict=True):
        meaning = column.comment.replace("|", "\\|")
        print(f"| `{column.name}` | `{field.dataType.simpleString()}` | {meaning} |")

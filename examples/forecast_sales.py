"""Forecast a simulated ledger, and write sales.csv, a workbook and a report into ./plan."""

from millpond import forecasting
from millpond.core.tables import write_table
from millpond.simulation.sales import sales

table = sales()
write_table(table, "plan/sales.csv")
result = forecasting.forecast(
    table,
    time="date",
    value="revenue",
    hierarchy="division/product * region",
    horizon=18,
    fiscal_year_start=4,
    backtest=True,
)
result.write("plan/forecast.xlsx")
result.write_report("plan/report.html")
print(*result.notes(), sep="\n")

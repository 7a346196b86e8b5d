"""Analyse a simulated line from Python, and take its feature matrix away for a model."""

from sklearn.ensemble import HistGradientBoostingClassifier

from millpond import rca
from millpond.simulation.line import simulate_line

line = simulate_line(parts=20_000)

findings = rca.analyze(line.visits, target="leak_test.result", fail="NOK")
print(findings.answer)
print(findings.effects())
findings.write("findings")

matrix = rca.feature_matrix(line.visits, "leak_test.result").to_pandas()
features = matrix.filter(regex=r"^(casting|winding)\.").select_dtypes("number")
failed, earlier = matrix["leak_test.result"] == "NOK", matrix.index < 15_000
model = HistGradientBoostingClassifier(max_depth=2).fit(features[earlier], failed[earlier])
risk = model.predict_proba(features[~earlier])[:, 1]
print(f"Of the later parts that look worst, {failed[~earlier][risk > 0.06].mean():.1%} fail.")

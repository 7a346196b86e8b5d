"""The peer of the root cause benchmarks: LightGBM, with features ranked by SHAP values."""

import lightgbm
import numpy as np
import pyarrow as pa

NAME = f"LightGBM {lightgbm.__version__} + SHAP"
# The best of five settings of tree size, rate, sampling and category handling, on seeds of their
# own. Testing one level at a time matters most: by default, lots win every split.
SETTINGS = {
    "objective": "binary",
    "num_leaves": 6,
    "learning_rate": 0.05,
    "min_data_in_leaf": 20,
    "lambda_l2": 10,
    "max_cat_to_onehot": 100,
    "num_threads": 1,
    "verbose": -1,
}
TREES = 60


def rank_features(table: pa.Table, target: str, fail: str) -> list[str]:
    """Rank by the mean absolute SHAP value of the failures.

    Labels are native categories. Time is in the model, to soak up drift, but is not ranked.
    """
    names = [name for name in table.column_names if name not in ("part_id", "time", target)]
    labels = [place for place, name in enumerate(names) if table[name].type == pa.string()]
    columns = [table[name].combine_chunks() for name in names]
    for place in labels:
        columns[place] = columns[place].dictionary_encode().indices
    x = np.column_stack(
        [*(each.to_numpy(zero_copy_only=False) for each in columns), np.arange(len(table))]
    )
    failed = table[target].to_numpy() == fail
    model = lightgbm.train(SETTINGS, lightgbm.Dataset(x, failed, categorical_feature=labels), TREES)
    shap = model.predict(x[failed], pred_contrib=True, num_threads=1)
    return [names[place] for place in np.argsort(-np.abs(shap[:, : len(names)]).mean(axis=0))]

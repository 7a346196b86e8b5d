"""hierarchicalforecast's MinT with shrinkage: INPUT.npz OUTPUT.npy. Prints its CPU seconds."""

import sys
import time

import numpy as np
from hierarchicalforecast.methods import MinTrace

given = np.load(sys.argv[1])
summing = np.vstack([given["sums"], np.eye(given["sums"].shape[1])])
errors = given["errors"]
started = time.process_time()
result = MinTrace("mint_shrink").fit_predict(
    S=summing, y_hat=given["base"], y_insample=errors, y_hat_insample=np.zeros_like(errors)
)
print(time.process_time() - started)
np.save(sys.argv[2], result["mean"])

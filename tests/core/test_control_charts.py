import numpy as np
import pytest

from millpond.core.control_charts import ControlLimits, capability, control_limits, rule_breaks


def test_capability_matches_the_nist_handbook():
    """NIST/SEMATECH e-Handbook of Statistical Methods, 6.1.6: limits 8 and 20, mean 16, s 2."""
    assert capability(16, 2, 8, 20) == pytest.approx((1.0, 0.6667), abs=5e-5)
    assert capability(16, 2, 8, None) == pytest.approx((None, 1.3333), abs=5e-5)
    assert capability(16, 0, 8, 20) == (None, None)


def test_limits_match_the_nist_handbook():
    """The flow rates of its section 6.3.2.2."""
    flow = np.array([49.6, 47.6, 49.9, 51.3, 47.8, 51.2, 52.6, 52.4, 53.6, 52.1, np.nan])
    limits = control_limits(flow)
    assert (limits.lower, limits.centre, limits.upper) == pytest.approx(
        (45.8159, 50.81, 55.8041), abs=1e-4
    )
    assert control_limits(flow[-2:]) is None


@pytest.mark.parametrize(
    ("rule", "scores", "marked"),
    [
        ("beyond_limits", [3, -3.1, 0, 4], [1, 3]),
        ("run", [0.1] * 8 + [-0.1] * 10, [16, 17]),
        ("trend", [0, 1, 2, 3, 4, 5, 5, 4, 3, 2, 1], [5]),
        ("two_of_three", [2.5, -2.5, 2.5, 0, 0, 2.5], [2]),
        ("four_of_five", [1.5, 1.5, 0, 1.5, 1.5, -1.5], [4]),
    ],
)
def test_a_rule_marks_the_point_that_completes_its_pattern(rule, scores, marked):
    breaks = rule_breaks(10 + 2 * np.array(scores, float), ControlLimits(10, 2), [rule])
    assert np.flatnonzero(breaks[rule]).tolist() == marked

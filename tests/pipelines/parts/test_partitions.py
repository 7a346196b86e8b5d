from millpond.pipelines.parts.partitions import Stretch, even_cuts


def test_cuts_fall_within_a_stretch_and_ignore_empty_years():
    far = 10**15
    stretches = [Stretch(1, 100, 150), Stretch(1, 100, 150), Stretch(far + 1, far + 10, 100)]
    assert even_cuts(stretches, 160) == [44, 89]
    assert even_cuts(stretches, 400) == []

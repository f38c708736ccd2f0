import torch


def test_a_result_is_used_again_only_for_the_same_arguments(example, tmp_path):
    calls = []

    def scaled(values, factor):
        calls.append(factor)
        return values * factor

    once, long = example("workbench").once, torch.ones(5000)
    changed = long.index_fill(0, torch.tensor(2500), 3)  # which its repr does not show
    arguments = [(long, 2), (long, 2), (long, 3), (changed, 2)]
    assert [once(tmp_path, scaled, *each).sum() for each in arguments] == [10_000, 10_000, 15_000, 10_004]
    assert calls == [2, 3, 2]

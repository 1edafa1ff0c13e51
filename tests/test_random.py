"""Seeded random problems for every function, on every kind of limit and with every device class's defaults."""

from random import Random

import pytest

from tests import harness, model_problems, problems


@pytest.mark.parametrize("kind", problems.KINDS, ids=lambda kind: kind.__name__)
@pytest.mark.parametrize("setup", harness.setups("", "minimum", "tiny", "integrated", "discrete"))
def test_random_problems(opened, setup, kind):
    for seed in range(3):
        rng = Random(f"{setup} {kind.__name__} {seed}")
        function, x, args, options = kind(problems.Draw(rng, rng))
        one_more = harness.default_only if seed else lambda names, rng=rng: rng.sample(names, min(len(names), 1))
        harness.check(opened(setup), function, x, *args, variants=one_more, **options)


@pytest.mark.parametrize("kind", model_problems.KINDS)
def test_random_problems_for_models(plain_device, kind):
    checker = model_problems.Checker()
    for number in range(6):
        checker.check(plain_device, kind, problems.Draw(Random(number // 3), Random(number)))

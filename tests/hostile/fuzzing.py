"""Seeded damage. `FUZZ_SCALE=50 pytest tests/hostile -s` makes the runs that much longer, and prints their counts."""

import os
import random
import warnings
from collections import Counter

from paperdesk.errors import InputError

SCALE = int(os.environ.get("FUZZ_SCALE", "1"))


def fuzz(name, count, make, use):
    """Each case must work, or be refused in a message of a readable length. Both must happen."""
    outcomes, faults = Counter(), {}
    for seed in range(count * SCALE):
        case = make(random.Random(seed))
        try:
            with warnings.catch_warnings(action="error"):
                use(case)
            outcomes["worked"] += 1
        except InputError as error:
            outcomes["refused"] += 1
            if not 20 < len(str(error)) < 1_500:
                faults.setdefault("an unclear message", f"seed {seed}: {str(error)[:300]}")
        except Exception as error:
            faults.setdefault(repr(error)[:60], f"seed {seed}: {error!r:.300} from {case!r:.300}")
    print(f"\n{name}: {count * SCALE:,} cases, {dict(outcomes)}")
    assert not faults, "\n".join(faults.values())
    assert outcomes["worked"]
    assert outcomes["refused"]


def garbled(generator, whole, scraps):
    """Text or bytes with a few parts cut out, repeated or replaced by scraps."""
    for _ in range(generator.choice([1, 1, 1, 2, 4])):
        start = generator.randrange(len(whole) + 1)
        end = start + generator.choice([0, 1, 1, 2, 5, 40, len(whole)])
        middle = generator.choice([whole[:0], whole[start:end] * 3, *generator.choices(scraps, k=4)])
        whole = whole[:start] + middle + whole[end:]
    return whole

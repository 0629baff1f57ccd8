"""The long simulation: python -m simulation [COUNT [SEED]], with tests/ on the path."""

import argparse
import gc
import logging
import random
import time
from itertools import accumulate
from multiprocessing import get_context

from simulation.machine import play

parser = argparse.ArgumentParser(description="Look for a history that breaks an invariant.")
parser.add_argument("count", type=int, nargs="?", default=100_000)
parser.add_argument("seed", type=int, nargs="?", default=random.randrange(10**9))
options = parser.parse_args()
logging.disable()
gc.freeze()
gc.set_threshold(20_000)

print(f"Playing {options.count} histories from seed {options.seed}.", flush=True)
began = time.monotonic()
with get_context("fork").Pool() as pool:
    seeds = range(options.seed, options.seed + options.count)
    for number, played in enumerate(accumulate(pool.imap(play, seeds)), 1):
        if number % 200 == 0 or played >= options.count:
            print(f"{played} histories held, in {time.monotonic() - began:.0f} s.", flush=True)
        if played >= options.count:
            break

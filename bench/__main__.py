import sys

from bench import check, doctor

BENCHMARKS = {"check": check.measure, "doctor": doctor.measure}

for name in sys.argv[1:] or BENCHMARKS:
    for ratio in BENCHMARKS[name]():
        print(ratio, flush=True)

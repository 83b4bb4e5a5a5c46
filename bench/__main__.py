import sys

from bench import check, doctor, pools, preview

BENCHMARKS = {
    "preview": preview.measure,
    "pools": pools.measure,
    "check": check.measure,
    "doctor": doctor.measure,
}

for name in sys.argv[1:] or BENCHMARKS:
    for ratio in BENCHMARKS[name]():
        print(ratio, flush=True)

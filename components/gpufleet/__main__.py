"""The `gpufleet` command's process."""

import gc
import sys


def run() -> None:
    # Collecting garbage while modules load, and again at exit, would take a tenth of a `check`.
    gc.set_threshold(200_000)
    from gpufleet.cli.main import main  # noqa: PLC0415

    status = main()
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    run()

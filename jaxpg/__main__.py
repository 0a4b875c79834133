"""The process behind the `jaxpg` command."""

import atexit
import gc


def run() -> None:
    # Imports and tracing make millions of objects that live to the end. Scanning them again and again, and once more
    # at exit, is a tenth of a short job.
    gc.set_threshold(100_000, 10, 10)
    atexit.register(gc.freeze)
    from jaxpg.cli.main import main

    main()


if __name__ == "__main__":
    run()

"""The fresh process that runs one contender: reads a pickled job, writes a pickled outcome."""

import pickle
import sys
from pathlib import Path

NOT_INSTALLED = 77


def main(job: Path, outcome: Path) -> None:
    """Run the job; a missing package has an exit code of its own."""
    run, clock = pickle.loads(job.read_bytes())
    try:
        answer = run(clock)
    except ModuleNotFoundError as error:
        print(error, file=sys.stderr)
        sys.exit(NOT_INSTALLED)
    outcome.write_bytes(pickle.dumps((answer, clock)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))

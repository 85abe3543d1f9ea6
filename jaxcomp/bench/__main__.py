"""The process in which the harness measures one place."""

import sys
from typing import cast

from jaxcomp.bench.harness import Place, serve

if __name__ == "__main__":
    serve(sys.argv[1], cast(Place, sys.argv[2]), float(sys.argv[3]))

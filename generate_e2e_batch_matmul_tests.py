#!/usr/bin/env python3
"""Write batch matmul tests as MLIR, from the flags of IREE's script of this name. See --help."""

from mmacheck.cli.iree_script.batch import main

if __name__ == "__main__":
    main()

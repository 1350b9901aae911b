"""The variables for a process that runs torch beside others."""

# OpenMP's threads spin for a long time between operations, which starves a neighbour on the same cores.
LOW_SPIN_ENV = {"GOMP_SPINCOUNT": "20000", "KMP_BLOCKTIME": "1"}

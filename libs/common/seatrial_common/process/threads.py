"""The variables for a process that runs torch beside others."""

# An OpenMP thread spins while it waits for another. When processes share the cores, it spins on the very core that the
# other thread needs, at every operation. A short spin still bridges the gaps between operations on an idle machine.
LOW_SPIN_ENV = {"GOMP_SPINCOUNT": "1000", "KMP_BLOCKTIME": "1"}

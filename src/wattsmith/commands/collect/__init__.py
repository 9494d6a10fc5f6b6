"""`model collect`: sweep the micro-benchmarks."""

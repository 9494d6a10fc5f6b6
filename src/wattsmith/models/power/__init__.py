"""What drives power at one setting, after Chen et al., "Tree Structured Analysis on GPU Power Study", ICCD 2011."""

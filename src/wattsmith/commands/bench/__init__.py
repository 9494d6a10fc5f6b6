"""`bench`: verify and measure the suite's programs."""
